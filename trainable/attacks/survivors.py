"""The images that a staged attack works on, and how near each has come to breaking."""

import torch
from torch import Tensor

from trainable.attacks.attacked_model import (
    AttackedModel,
    check_pixels,
    is_right,
    margin,
    places_of,
)
from trainable.threat import ThreatModel


class Survivors:
    """Which images still stand. Every point that an attack tries is reported here."""

    def __init__(
        self,
        attacked: AttackedModel,
        images: Tensor,
        labels: Tensor,
        threat: ThreatModel,
        batch_size: int,
    ) -> None:
        self.attacked = attacked
        self.images = images
        self.labels = labels
        self.threat = threat
        self.batch_size = batch_size  # the most points in one pass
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
        """The rows of the survivors that came nearest to breaking."""
        rows = self.rows
        return rows[self.margins[rows].argsort(stable=True)[:count]]

    def report(self, rows: Tensor, points: Tensor, searched: Tensor) -> Tensor:
        """Judge points by the logits that a search saw, and return their margins."""
        labels = self.labels[rows]
        held = self.attacked.still_correct(points, labels, searched)
        self.standing[rows[~held]] = False
        margins = margin(searched, labels).nan_to_num(nan=torch.inf)
        self.margins.scatter_reduce_(0, rows, margins, "amin")
        return margins


class SurvivorsWithPoints(Survivors):
    """Also keeps, for each image, the point that came nearest to breaking it or that broke it."""

    def __init__(
        self,
        attacked: AttackedModel,
        images: Tensor,
        labels: Tensor,
        threat: ThreatModel,
        batch_size: int,
    ) -> None:
        super().__init__(attacked, images, labels, threat, batch_size)
        self.points = images.clone()

    def report(self, rows: Tensor, points: Tensor, searched: Tensor) -> Tensor:
        before = self.margins[rows]
        margins = super().report(rows, points, searched)
        # One at a time, since an image may be among the rows more than once.
        for place in places_of((margins < before) & (margins == self.margins[rows])).tolist():
            self.points[rows[place]] = points[place]
        return margins
