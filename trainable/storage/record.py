"""The manifest of a run: all that is known of it after an epoch, and the files that go with it."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel

FORMAT = 1

Outcome = Literal["unfinished", "finished", "collapsed", "diverged", "pruned", "failed"]
# A run with one of these outcomes is never trained again.
FINAL_OUTCOMES = ("finished", "collapsed", "diverged")

Row = dict[str, Any]


def latest_with_totals(history: Sequence[Row], planned_epochs: int) -> Row:
    """The last epoch's row, with all else that a scheduler needs to judge the run by it."""
    seconds = sum(row["train_seconds"] for row in history)
    return {**history[-1], "epochs": planned_epochs, "total_train_seconds": seconds}


class _Named(BaseModel):
    name: str


class _StoredSettings(BaseModel):
    data: _Named
    model: _Named
    method: _Named
    epsilon: float
    seed: int
    epochs: int | None = None  # a model from elsewhere has none
    batch_size: int


class Description(BaseModel):
    """As much of settings.json as its readers rely on. Checking it needs no torch."""

    run_id: str
    settings: _StoredSettings
    contents: dict[str, str]


class StoredFile(BaseModel):
    """A file of tensors in the run's folder."""

    name: str
    size: int  # bytes
    crc32: int

    @property
    def checksum(self) -> tuple[int, int]:
        """Stands for the content. The name also says which launch wrote it."""
        return self.size, self.crc32


class Weights(BaseModel):
    """A set of weights, with what the probe saw of it."""

    file: StoredFile
    epoch: int  # -1 for the initial weights
    averaged: bool
    val_clean: float
    val_pgd: float
    val_short_cascade: float | None = None  # None up to release 0.2

    @property
    def part(self) -> str:
        return "averaged" if self.averaged else "raw"

    def figure_key(self, attack: str) -> str:
        """Where `Record.stronger_probes` holds their accuracy under that attack."""
        return f"{attack}/{self.part}/{self.epoch}"


class Rollback(BaseModel):
    """The state that a rescue goes back to."""

    schedule_epoch: int
    val_pgd: float
    val_short_cascade: float = 0.0
    files: dict[str, StoredFile]


class Rescue(BaseModel):
    """One going back after a collapse."""

    epoch: int  # in which the collapse was seen
    first: int  # the first and last schedule epochs under the stronger attack
    last: int


class DataShape(BaseModel):
    """What it takes to build the network without the data."""

    class_names: list[str]
    channels: int
    side: int  # pixels

    @property
    def classes(self) -> int:
        return len(self.class_names)


class Elsewhere(BaseModel):
    """What is known of a model that was trained elsewhere."""

    origin: str  # the file that its weights were copied from, or timm's name for them
    is_program: bool  # TorchScript or torch.export, and not weights for a network that we build
    gives_probabilities: bool = False
    warnings: list[str] = []  # every table of its results repeats them


class Record(BaseModel):
    """A run's history, outcome and stored files, as of its last committed epoch."""

    format: int = FORMAT
    outcome: Outcome = "unfinished"
    history: list[Row] = []  # a row per epoch
    # By epoch, the mean alignment in each equal part of it. None is a part without a reading.
    alignment_parts: dict[int, list[float | None]] = {}
    collapse_epoch: int | None = None
    error: str | None = None  # the traceback of a failed run
    resume: dict[str, StoredFile] = {}  # the trainer's state, by part
    weights: dict[str, Weights] = {}  # "last", "best" and "best_before_collapse"
    selected: str | None = None  # the key in `weights` that is tested and exported
    # The validation accuracy that chose the weights: the cascade's, or APGD's in release 0.1.
    confirmation: dict[str, float] = {}
    stronger_probes: dict[str, float] = {}  # accuracies, by "attack/raw or averaged/epoch"
    val_cascade: float | None = None  # of the selected weights, once they have been scored
    rollback: Rollback | None = None
    rescues: list[Rescue] = []
    shape: DataShape | None = None
    adversarial: bool | None = None  # whether its method aims for robustness
    precision: str | None = None  # what `precision` resolved to
    pretrained_digest: str | None = None  # of the weights that `pretrained: true` gave
    environments: list[dict[str, Any]] = []  # versions and hardware; several if the run moved
    elsewhere: Elsewhere | None = None  # of a model that was only tested here: it has no history

    @property
    def is_final(self) -> bool:
        return self.outcome in FINAL_OUTCOMES

    @property
    def selected_weights(self) -> Weights | None:
        return self.weights[self.selected] if self.selected else None

    def weights_named(self, choice: str) -> Weights | None:
        """The `selected`, `best` or `last` weights."""
        return self.selected_weights if choice == "selected" else self.weights.get(choice)

    def files(self) -> list[StoredFile]:
        files = [*self.resume.values(), *(weights.file for weights in self.weights.values())]
        files += self.rollback.files.values() if self.rollback else []
        return list({file.name: file for file in files}.values())
