"""The constraint-relaxation attack (Pan et al., AAAI 2025): a targeted margin attack that leaves
the ε-ball for part of each cycle, and gives up early on images that are far from the boundary."""

import math

import torch
from torch import Tensor

from blacksmith.trainable.attacks.attacked_model import lead_over, lost_lead, margin, places_of
from blacksmith.trainable.attacks.target import Runner, Target

ITERATIONS = 150
PERIOD = 30
ROUNDS = 5
NEAR_MARGIN = 0.05  # in logits
_THIRD = PERIOD // 3


class CrRunner(Runner):
    """Runs the attack `cr`."""

    def points(self, target: Target) -> Tensor:
        return ConstraintRelaxation(target).run()


class ConstraintRelaxation:
    """The attack on one batch of images."""

    def __init__(self, target: Target) -> None:
        self._attacked, self._images, self._labels, self._threat, self._draws, _ = target

    def run(self) -> Tensor:
        """Return each image's most harmful point."""
        self.points = self._threat.random_start(self._images, self._draws)
        self._warm_up()
        classes = self._attacked.logits(self.points[:1]).shape[1]
        targets = min(math.ceil(math.log(classes)), classes - 1)
        near = self._labels.new_ones((targets, len(self._labels)), dtype=torch.bool)
        for _ in range(ROUNDS):
            near = self._round(near)
        return self._threat.project(self.points, self._images)

    def _warm_up(self) -> None:
        threat = self._threat
        rows = places_of(self._margin(self.points, self._labels) > 0)
        for step in range(_THIRD):
            if not len(rows):
                return
            points = self.points[rows]
            logits, gradient = self._attacked.logits_and_gradient(points, self._labels[rows])
            held = places_of(~self._broken(logits, points, rows))
            rows = rows[held]
            size = threat.epsilon / (4 if step == PERIOD // 6 else 2)
            moved = threat.step(points[held], gradient[held], size)
            self.points[rows] = threat.project(moved, self._images[rows])

    def _round(self, was_near: Tensor) -> Tensor:
        """Try each target that came near in the last round, and say which do so now."""
        wrong = self._attacked.logits(self.points).scatter(1, self._labels[:, None], -torch.inf)
        ranked = wrong.argsort(1, descending=True)
        near = torch.zeros_like(was_near)
        for rank, candidates in enumerate(was_near):
            rows = places_of(candidates & (self._margin(self.points, self._labels) >= 0))
            if not len(rows):
                break  # as the authors do, so a result can depend on the image's batch
            self._chase(rows, torch.stack([self._labels, ranked[:, rank]], 1), near[rank])
        return near

    def _chase(self, rows: Tensor, pairs: Tensor, near: Tensor) -> None:
        threat = self._threat
        points = threat.random_start(self._images[rows], self._draws)
        for iteration in range(ITERATIONS):
            cycle, phase = divmod(iteration, PERIOD)
            images = self._images[rows]
            sigma = max(0.5 ** (cycle + 1), 0.05)
            if phase == 2 * _THIRD:
                inner = threat.scaled(1 - sigma).project(points, images)
                points = threat.scaled(sigma).random_start(inner, self._draws)
            logits, gradient = self._attacked.logits_and_gradient(points, pairs[rows], lost_lead)
            moved = threat.step(points, gradient, threat.epsilon * sigma)
            if phase <= _THIRD:
                relaxed = threat.scaled(1 + sigma) if phase < _THIRD else threat
                points = relaxed.project(moved, images)
                judged = threat.project(points, images)
                lead = self._margin(judged, self._labels[rows])
                broken = lead < 0
            else:
                judged = points
                points = threat.project(moved, images)
                lead = lead_over(logits, pairs[rows])
                broken = (lead < 0) & self._broken(logits, judged, rows)
            near[rows] |= lead < NEAR_MARGIN
            self.points[rows] = torch.where(broken.view(-1, 1, 1, 1), judged, self.points[rows])
            going = ~broken
            if phase == 2 * _THIRD - 1:
                going &= lead <= sigma
            kept = places_of(going)
            rows = rows[kept]
            points = points[kept]
            if not len(rows):
                return

    def _broken(self, searched: Tensor, points: Tensor, rows: Tensor) -> Tensor:
        return ~self._attacked.still_correct(points, self._labels[rows], searched)

    def _margin(self, points: Tensor, labels: Tensor) -> Tensor:
        return margin(self._attacked.logits(points), labels)
