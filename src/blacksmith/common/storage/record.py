"""The manifest of a run: all that is known of it after an epoch, and the files that go with it."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel

from blacksmith.common.errors import InputError, suggest
from blacksmith.common.storage.origin import Origin

FORMAT = 1

Outcome = Literal[
    "finished", "collapsed", "never_robust", "diverged", "pruned", "failed", "unfinished"
]
OUTCOMES: tuple[str, ...] = get_args(Outcome)
# A run with one of these outcomes is never trained again, and counts in a table.
FINAL_OUTCOMES = ("finished", "collapsed", "never_robust", "diverged")

Row = dict[str, Any]
WeightsChoice = Literal["selected", "best", "last"]


class Cause(StrEnum):
    """Why a worker gave up a run, which decides whether the run is tried again."""

    ERROR = "error"  # the run's own
    STALLED = "stalled"
    SPOILT_GPU = "spoilt_gpu"  # by the run's own error, so that its process had to end
    STORAGE_LOST = "storage_lost"
    STORAGE_FULL = "storage_full"
    ASKED = "asked"  # by `blacksmith pause` or `blacksmith cancel`


def latest_with_totals(history: Sequence[Row], planned_epochs: int) -> Row:
    """Return the last epoch's row, with all else that a scheduler needs to judge the run by it."""
    seconds = sum(row["train_seconds"] for row in history)
    return {**history[-1], "epochs": planned_epochs, "total_train_seconds": seconds}


class StoredFile(BaseModel):
    """A file of tensors in the run's folder."""

    name: str
    size: int  # bytes
    crc32: int

    @property
    def checksum(self) -> tuple[int, int]:
        """The size and the CRC, which stand for the content. The name also says who wrote it."""
        return self.size, self.crc32

    @property
    def checksum_text(self) -> str:
        return f"{self.crc32:08x}"


class Weights(BaseModel):
    """A set of weights, with what the probe saw of it."""

    file: StoredFile
    epoch: int  # -1 for the initial weights
    averaged: bool
    val_clean: float
    val_pgd: float
    val_short_cascade: float | None = None  # None up to release 0.2

    @classmethod
    def unprobed(cls, file: StoredFile) -> Self:
        """Describe weights from elsewhere. Nothing reads their validation accuracies."""
        return cls(file=file, epoch=-1, averaged=False, val_clean=0, val_pgd=0)

    @property
    def part(self) -> str:
        return "averaged" if self.averaged else "raw"

    def figure_key(self, attack: str) -> str:
        """Return where `Record.stronger_probes` holds their accuracy under that attack."""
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
    cause: Cause | None = None  # of that error, where the run's worker could not report it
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
    origins: list[Origin] = []  # of the launches that trained it; none up to release 0.2
    data_digest: str | None = None  # of the whole data set's pixels and labels
    elsewhere: Elsewhere | None = None  # of a model that was only tested here: it has no history

    @property
    def is_final(self) -> bool:
        return self.outcome in FINAL_OUTCOMES

    @property
    def selected_weights(self) -> Weights | None:
        return self.weights[self.selected] if self.selected else None

    @property
    def program(self) -> StoredFile | None:
        """The TorchScript or torch.export file of a model from elsewhere, if it came as one."""
        return self.weights["last"].file if self.elsewhere and self.elsewhere.is_program else None

    def weights_named(self, choice: str) -> Weights | None:
        """Return the `selected`, `best` or `last` weights, or None while the run has none."""
        if choice not in get_args(WeightsChoice):
            hint = suggest(choice, get_args(WeightsChoice))
            raise InputError(f"weights = '{choice}': is not one of the choices. {hint}")
        return self.selected_weights if choice == "selected" else self.weights.get(choice)

    def files(self) -> list[StoredFile]:
        files = [*self.resume.values(), *(weights.file for weights in self.weights.values())]
        files += self.rollback.files.values() if self.rollback else []
        return list({file.name: file for file in files}.values())
