"""The constraint-relaxation attack (Pan et al., AAAI 2025): a targeted margin attack that leaves
the ε-ball for part of each cycle, and gives up early on images that are far from the boundary."""

import math

import torch
from torch import Tensor

from trainable.attacks.pgd import Draw, random_start
from trainable.attacks.victim import Victim, margin, project

ITERATIONS, PERIOD, ROUNDS = 150, 30, 5
NEAR_MARGIN = 0.05  # in logits
_THIRD = PERIOD // 3


def lead_over(logits: Tensor, pairs: Tensor) -> Tensor:
    """The true class's logit less the target's. `pairs` is N×2: label, target."""
    return logits.gather(1, pairs).diff(dim=1).neg()[:, 0]


class ConstraintRelaxation:
    def __init__(
        self, victim: Victim, images: Tensor, labels: Tensor, epsilon: float, draw: Draw
    ) -> None:
        self._victim, self._images, self._labels = victim, images, labels
        self._epsilon, self._draw = epsilon, draw

    def run(self) -> Tensor:
        """Each image's most harmful point."""
        self.points = self._noisy(self._images, self._epsilon)
        self._warm_up()
        classes = self._victim.logits(self.points[:1]).shape[1]
        targets = min(math.ceil(math.log(classes)), classes - 1)
        near = self._labels.new_ones((targets, len(self._labels)), dtype=torch.bool)
        for _ in range(ROUNDS):
            near = self._round(near)
        return project(self.points, self._images, self._epsilon)

    def _warm_up(self) -> None:
        rows = (self._margin(self.points, self._labels) > 0).nonzero()[:, 0]
        for step in range(_THIRD):
            if not len(rows):
                return
            logits, gradient = self._victim.search(self.points[rows], self._labels[rows])
            held = ~self._broken(logits, self.points[rows], rows)
            rows, size = rows[held], self._epsilon / (4 if step == PERIOD // 6 else 2)
            moved = self.points[rows] + size * gradient[held].sign()
            self.points[rows] = project(moved, self._images[rows], self._epsilon)

    def _round(self, was_near: Tensor) -> Tensor:
        """Try each target that came near in the last round, and say which do so now."""
        wrong = self._victim.logits(self.points).scatter(1, self._labels[:, None], -torch.inf)
        ranked = wrong.argsort(1, descending=True)
        near = torch.zeros_like(was_near)
        for rank, candidates in enumerate(was_near):
            rows = (candidates & (self._margin(self.points, self._labels) >= 0)).nonzero()[:, 0]
            if not len(rows):
                break  # as the authors do, so a result can depend on the image's batch
            self._chase(rows, torch.stack([self._labels, ranked[:, rank]], 1), near[rank])
        return near

    def _chase(self, rows: Tensor, pairs: Tensor, near: Tensor) -> None:
        epsilon, v = self._epsilon, self._noisy(self._images[rows], self._epsilon)
        for iteration in range(ITERATIONS):
            cycle, phase = divmod(iteration, PERIOD)
            x, sigma = self._images[rows], max(0.5 ** (cycle + 1), 0.05)
            if phase == 2 * _THIRD:
                v = self._noisy(project(v, x, epsilon * (1 - sigma)), epsilon * sigma)
            logits, gradient = self._victim.search(v, pairs[rows], lambda *a: -lead_over(*a).sum())
            moved = v + epsilon * sigma * gradient.sign()
            if phase <= _THIRD:
                v = project(moved, x, epsilon * (1 + sigma * (phase < _THIRD)))
                judged = project(v, x, epsilon)
                lead = self._margin(judged, self._labels[rows])
                broken = lead < 0
            else:
                judged, v = v, project(moved, x, epsilon)
                lead = lead_over(logits, pairs[rows])
                broken = (lead < 0) & self._broken(logits, judged, rows)
            near[rows] |= lead < NEAR_MARGIN
            self.points[rows[broken]] = judged[broken]
            going = ~broken & (lead <= sigma) if phase == 2 * _THIRD - 1 else ~broken
            rows, v = rows[going], v[going]
            if not len(rows):
                return

    def _broken(self, searched: Tensor, points: Tensor, rows: Tensor) -> Tensor:
        return ~self._victim.held(points, self._labels[rows], searched)

    def _margin(self, points: Tensor, labels: Tensor) -> Tensor:
        return margin(self._victim.logits(points), labels)

    def _noisy(self, points: Tensor, radius: float) -> Tensor:
        return random_start(points, radius, self._draw)
