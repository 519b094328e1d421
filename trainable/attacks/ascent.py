"""Gradient ascent with a falling step, on pairs of an image and a target class."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from blacksmith.trainable.attacks.attacked_model import (
    lead_over,
    lost_lead,
    places_of,
    rescaled_cross_entropy,
)
from blacksmith.trainable.attacks.survivors import Survivors


class Steps(NamedTuple):
    """How one run climbs. Its step falls from `first` to `last`, both as multiples of ε."""

    length: int
    first: float = 1.0
    last: float = 0.02
    momentum: float = 0.5

    def size(self, step: int) -> float:
        return self.last + (self.first - self.last) * (1 - step / self.length) ** 2


class Pairs(NamedTuple):
    """Images with a target each, and the best point so far for that target."""

    rows: Tensor
    targets: Tensor
    points: Tensor
    leads: Tensor  # of the true class over the target at that point, in logits
    slopes: Tensor  # by how much the latest gradient says that the lead could still fall

    @classmethod
    def starting_at(cls, points: Tensor, rows: Tensor, targets: Tensor) -> Self:
        leads = points.new_full(rows.shape, torch.inf)
        return cls(rows, targets, points, leads, torch.zeros_like(leads))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def take(self, places: Tensor | slice) -> Self:
        return type(self)(*(column[places] for column in self))

    def nearest(self, count: int, survivors: Survivors) -> Self:
        """Return the pairs that are nearest to breaking an image that still stands.

        A pair is near if its lead is small, or if its lead is small beside its slope. The second
        kind has not settled yet, and on a rugged loss it breaks more often than the first.
        """
        places = places_of(survivors.standing[self.rows])
        leads = self.leads[places]
        relative_leads = leads / self.slopes[places].clamp(min=1e-30)
        ranks = torch.minimum(_ranks(leads), _ranks(relative_leads))
        return self.take(places[ranks.argsort(stable=True)[:count]])


def _ranks(values: Tensor) -> Tensor:
    return values.argsort(stable=True).argsort()


def ascend(survivors: Survivors, pairs: Pairs, steps: Steps, *, targeted: bool = True) -> Pairs:
    """Climb from each pair's best point. An image leaves the run once it is broken.

    Untargeted, the steps raise the rescaled cross-entropy, and a pair's target becomes the class
    that came nearest.
    """
    result = Pairs(*(column.clone() for column in pairs))
    size = survivors.target.batch_size
    for start in range(0, len(pairs.rows), size):
        batch = result.take(slice(start, start + size))
        _ascend_in_place(survivors, batch, steps, targeted)
    return result


def _ascend_in_place(survivors: Survivors, best: Pairs, steps: Steps, targeted: bool) -> None:
    attacked, images, all_labels, threat, _, _ = survivors.target
    live = torch.arange(len(best.rows), device=best.rows.device)
    points = best.points.clone()
    velocity = torch.zeros_like(points)
    for step in range(steps.length + 1):
        going = places_of(survivors.standing[best.rows[live]])
        if len(going) < len(live):
            live, points, velocity = live[going], points[going], velocity[going]
        if not len(live):
            return
        rows = best.rows[live]
        labels = all_labels[rows]
        aims = torch.stack([labels, best.targets[live]], 1)
        if step == steps.length:
            logits = attacked.searched_logits(points)
        elif targeted:
            logits, gradient = attacked.logits_and_gradient(points, aims, lost_lead)
        else:
            logits, gradient = attacked.logits_and_gradient(points, labels, rescaled_cross_entropy)
        survivors.report(rows, points, logits)
        if not targeted:
            aims[:, 1] = logits.scatter(1, labels[:, None], -torch.inf).argmax(1)
        leads = lead_over(logits, aims)
        nearer = places_of(leads < best.leads[live])
        improved = live[nearer]
        best.leads[improved] = leads[nearer]
        best.points[improved] = points[nearer]
        best.targets[improved] = aims[nearer, 1]
        if targeted and step == steps.length - 1:
            farthest = threat.step(points, gradient, 2 * threat.epsilon)
            moves = threat.project(farthest, images[rows]) - points
            best.slopes[live] = (moves * gradient).sum((1, 2, 3))
        if step < steps.length:
            scale = gradient.abs().mean((1, 2, 3), keepdim=True).clamp_(min=1e-30)
            velocity = velocity.mul_(steps.momentum).add_(gradient / scale)
            size = threat.epsilon * steps.size(step)
            points = threat.project(threat.step(points, velocity, size), images[rows])
