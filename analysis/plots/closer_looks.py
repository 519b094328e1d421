"""Pictures of single models: their attacked images, and their loss around the test images."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from blacksmith.analysis.choices.palette import BLUE, GREY, VERMILION
from blacksmith.analysis.plots.canvas import STYLE, Plot, wrapped

_IMAGES_ACROSS = 8
_SURFACES_ACROSS = 4
_LONGEST_NAME = 12  # characters of a class's name


class Seen(NamedTuple):
    """Images, with what a model makes of them."""

    pixels: np.ndarray  # N×H×W×C in [0,1]
    probabilities: np.ndarray  # N×classes


class Losses(NamedTuple):
    """A model's mean loss around the test images."""

    plane: np.ndarray  # a row for each random step, and a column for each FGSM step
    along_pgd: np.ndarray


@rc_context(STYLE)
def image_sheet(
    title: str, clean: Seen, attacked: Seen, labels: np.ndarray, class_names: Sequence[str]
) -> Plot:
    """Draw a column for each image: clean, attacked, and the change at full contrast."""
    across = min(len(labels), _IMAGES_ACROSS)
    bands = math.ceil(len(labels) / across)
    figure = Figure((max(5, 1.1 * across + 0.4), 3.9 * bands + 0.4), layout="constrained")
    figure.suptitle(title, fontweight="bold", wrap=True)
    names = [
        name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
        for name in class_names
    ]
    for number, label in enumerate(labels):
        band, column = divmod(number, across)
        axes = [
            figure.add_subplot(3 * bands, across, (3 * band + row) * across + column + 1)
            for row in range(3)
        ]
        axes[0].set_title(f"true: {names[label]}")
        for panel, seen in zip(axes, (clean, attacked), strict=False):
            _show(panel, seen.pixels[number])
            guess = seen.probabilities[number].argmax()
            text = f"{names[guess]} ({seen.probabilities[number, guess]:.0%})"
            if guess == label:
                panel.set_xlabel(text)
            else:
                panel.set_xlabel(f"✗ {text}", color=VERMILION, fontweight="bold")
        change = attacked.pixels[number] - clean.pixels[number]
        _show(axes[2], 0.5 + change / (2 * np.abs(change).max() or 1))
        if column == 0:
            for panel, name in zip(axes, ("clean", "attacked", "change"), strict=True):
                panel.set_ylabel(name)
    return Plot("images", title, figure)


def _show(panel: Axes, pixels: np.ndarray) -> None:
    panel.imshow(pixels.clip(0, 1), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    panel.set(xticks=[], yticks=[], frame_on=False)


@rc_context(STYLE)
def loss_surfaces(
    surfaces: Mapping[str, Losses], along_fgsm: np.ndarray, along_random: np.ndarray
) -> Plot:
    """Draw each model's loss along three directions, above the plane that two of them span."""
    across = min(len(surfaces), _SURFACES_ACROSS)
    bands = math.ceil(len(surfaces) / across)
    figure = Figure((max(4, 3 * across), 4.4 * bands + 0.4), layout="constrained")
    highest = max(max(plane.max(), line.max()) for plane, line in surfaces.values())
    for number, (name, (losses, along_pgd)) in enumerate(surfaces.items()):
        band, column = divmod(number, across)
        lines, plane = (
            figure.add_subplot(2 * bands, across, (2 * band + row) * across + column + 1)
            for row in range(2)
        )
        lines.plot(along_fgsm, losses[0], "--", color=VERMILION, label="FGSM")
        lines.plot(along_fgsm, along_pgd, color=BLUE, label="PGD-10")
        lines.plot(along_random, losses[:, 0], ":", color=GREY, label="random")
        lines.set_title(wrapped(name, 32), fontweight="bold")
        lines.set(xlabel="step / ε", ylabel="mean loss", xlim=(0, 1), ylim=(0, 1.05 * highest))
        figure.colorbar(
            plane.contourf(along_fgsm, along_random, losses, 12, cmap="cividis"), label="mean loss"
        )
        plane.set(xlabel="FGSM step / ε", ylabel="random step / ε")
        plane.grid(False)
    figure.legend(handles=figure.axes[0].lines, loc="outside upper center", ncols=3)
    return Plot(
        "loss", "A collapsed model's loss rises far less along FGSM than along PGD.", figure
    )
