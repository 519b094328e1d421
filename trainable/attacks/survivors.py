"""The images that a staged attack works on, and how near each has come to breaking."""

import torch
from torch import Tensor

from blacksmith.trainable.attacks.attacked_model import check_pixels, is_right, margin, places_of
from blacksmith.trainable.attacks.target import Target


class Survivors:
    """Which images still stand. Every point that an attack tries is reported here."""

    def __init__(self, target: Target) -> None:
        self.target = target
        attacked, images, labels, _, _, batch_size = target
        check_pixels(images)
        logits = torch.cat([attacked.logits(batch) for batch in images.split(batch_size)])
        self.standing = is_right(logits, labels)
        # Each image's wrong classes, the likeliest first.
        others = logits.nan_to_num().scatter(1, labels[:, None], -torch.inf)
        self.wrong_classes = others.argsort(dim=1, descending=True, stable=True)[:, :-1]
        self.margins = torch.full_like(labels, torch.inf, dtype=images.dtype)  # the least so far

    def __len__(self) -> int:
        return int(self.standing.sum())

    @property
    def rows(self) -> Tensor:
        """The survivors' places among the images."""
        return places_of(self.standing)

    def nearest(self, count: int) -> Tensor:
        """Return the rows of the survivors that came nearest to breaking."""
        rows = self.rows
        return rows[self.margins[rows].argsort(stable=True)[:count]]

    def random_starts(self, rows: Tensor) -> Tensor:
        return self.target.threat.random_start(self.target.images[rows], self.target.draws)

    def report(self, rows: Tensor, points: Tensor, searched: Tensor) -> Tensor:
        """Judge points by the logits that a search saw, and return their margins."""
        labels = self.target.labels[rows]
        held = self.target.attacked.still_correct(points, labels, searched)
        self.standing[rows[~held]] = False
        margins = margin(searched, labels).nan_to_num(nan=torch.inf)
        self.margins.scatter_reduce_(0, rows, margins, "amin")
        return margins


class SurvivorsWithPoints(Survivors):
    """Survivors that also keep each image's point that broke it, or came nearest to that."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.points = target.images.clone()

    def report(self, rows: Tensor, points: Tensor, searched: Tensor) -> Tensor:
        before = self.margins[rows]
        margins = super().report(rows, points, searched)
        # One at a time, since an image may be among the rows more than once.
        for place in places_of((margins < before) & (margins == self.margins[rows])).tolist():
            self.points[rows[place]] = points[place]
        return margins
