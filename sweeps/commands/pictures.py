"""`blacksmith inspect images` and `blacksmith inspect loss`: pictures of what a model does."""

from pathlib import Path
from typing import Any

import numpy as np

from blacksmith.analysis.plots import closer_looks
from blacksmith.analysis.plots.canvas import picture_kind
from blacksmith.sweeps.storage.sweep_folder import StoredRun
from blacksmith.trainable.attacks.settings import parse_attacks
from blacksmith.trainable.evaluation.subject import Subject
from blacksmith.trainable.run.assets import Assets

_ALONG_FGSM = np.linspace(0, 1, 21)  # times ε
_ALONG_RANDOM = np.linspace(0, 1, 6)


def write_image_sheet(run: StoredRun, attack: Any, images: int, weights: str, out: Path) -> None:
    """Draw the first test images before and after an attack, with the model's answers."""
    picture_kind(out)
    attack_name = ", ".join(entry.name for entry in parse_attacks([attack]))
    subject = Subject(run.folder, weights, images, Assets())

    def seen(pixels: Any) -> Any:
        channels_last = pixels.permute(0, 2, 3, 1).numpy()
        return closer_looks.Seen(channels_last, subject.logits(pixels).softmax(1).numpy())

    plot = closer_looks.image_sheet(
        f"{_title(run.entry.name, subject)}: {attack_name} at {subject.threat}",
        seen(subject.images),
        seen(subject.attacked_images(attack)),
        subject.labels.numpy(),
        subject.class_names,
    )
    plot.write(out)


def write_loss_surfaces(runs: dict[str, StoredRun], images: int, weights: str, out: Path) -> None:
    """Draw each run's loss along the FGSM direction, along a random one, and along PGD's."""
    picture_kind(out)
    assets = Assets()
    surfaces = {}
    for name, run in runs.items():
        subject = Subject(run.folder, weights, images, assets)
        surfaces[_title(name, subject)] = closer_looks.Losses(
            subject.loss_surface(_ALONG_FGSM, _ALONG_RANDOM),
            subject.loss_towards(subject.attacked_images("pgd10"), _ALONG_FGSM),
        )
    closer_looks.loss_surfaces(surfaces, _ALONG_FGSM, _ALONG_RANDOM).write(out)


def _title(name: str, subject: Subject) -> str:
    return name if subject.epoch < 0 else f"{name}, epoch {subject.epoch}"
