"""The Square attack for L∞ (Andriushchenko et al., 2020): a random search that needs no gradient.

It follows AutoAttack's settings, with two differences. An image's search can be paused and taken
up again, and where few images are left, each pass tries several squares on each of them.
Under L2 it searches the same patterns of signs, at the length ε. That is weaker than Square's own
L2 form, and serves only to show gradients that mislead.
"""

import bisect
import math

import torch
from torch import Tensor

from blacksmith.trainable.attacks.attacked_model import places_of
from blacksmith.trainable.attacks.survivors import Survivors

FULL_QUERIES = 5000
_FIRST_AREA = 0.8  # of the image
_AREA_HALVES_AFTER = (10, 50, 200, 500, 1000, 2000, 4000)  # queries
_WORTHWHILE_BATCH = 64  # a smaller pass takes hardly less time
_MOST_AT_ONCE = 8  # squares on one image; only the best is kept, so more would waste queries


class Square:
    """Each survivor's search: a corner of its ball, and the queries that it has had."""

    def __init__(self, survivors: Survivors) -> None:
        self._survivors = survivors
        self._target = survivors.target
        count, channels, _, width = self._target.images.shape
        stripes = self._signs((count, channels, 1, width))
        self._corners = stripes.expand_as(self._target.images).clone()
        self.margins = torch.full_like(survivors.margins, torch.inf)
        self.queries = torch.zeros_like(self._target.labels)

    def points(self, rows: Tensor) -> Tensor:
        """Return the most harmful point so far for each of these images."""
        return self._at(self._corners[rows], rows)

    def search(self, rows: Tensor, until: int) -> None:
        """Go on with these images until each has had so many queries."""
        for spent in self.queries[rows].unique().tolist():
            alike = rows[self.queries[rows] == spent]
            for batch in alike.split(self._target.batch_size):
                self._search_batch(batch, spent, until)
        self.queries[rows] = self.queries[rows].clamp(min=until)

    def _search_batch(self, rows: Tensor, spent: int, until: int) -> None:
        survivors = self._survivors
        worthwhile = min(_WORTHWHILE_BATCH, self._target.batch_size)
        while spent < until and len(rows := rows[survivors.standing[rows]]):
            # Early on, most squares are kept, so trying several at once would waste the others.
            at_once = max(1, min(worthwhile // len(rows), _MOST_AT_ONCE, spent // 25))
            tried = rows.repeat_interleave(at_once)
            corners = self._corners[tried]
            if spent:
                corners = self._with_new_square(corners, self._side(spent))
            points = self._at(corners, tried)
            margins = survivors.report(tried, points, self._target.attacked.searched_logits(points))
            least, choice = margins.view(-1, at_once).min(1)
            chosen = at_once * torch.arange(len(rows), device=rows.device) + choice
            nearer = places_of(least < self.margins[rows])
            self.margins[rows[nearer]] = least[nearer]
            self._corners[rows[nearer]] = corners[chosen[nearer]]
            spent += at_once

    def _side(self, spent: int) -> int:
        height, width = self._corners.shape[2:]
        area = _FIRST_AREA / 2 ** bisect.bisect_left(_AREA_HALVES_AFTER, spent)
        return min(max(round(math.sqrt(area * height * width)), 1), height, width)

    def _with_new_square(self, corners: Tensor, side: int) -> Tensor:
        count, channels, height, width = corners.shape
        rows = self._span(count, side, height)[:, None, :, None]
        columns = self._span(count, side, width)[:, None, None, :]
        inside = rows & columns
        signs = self._signs((count, channels, 1, 1))
        changes = (inside & (corners != signs)).flatten(1).any(1)
        # Or the query would be spent on the same point again.
        signs = torch.where(changes.view(-1, 1, 1, 1), signs, -signs)
        return torch.where(inside, signs, corners)

    def _span(self, count: int, side: int, length: int) -> Tensor:
        """Return which positions along one edge each of `count` new squares covers."""
        starts = (self._target.draws.uniform((count, 1)) * (length - side + 1)).long()
        positions = torch.arange(length)
        return ((positions >= starts) & (positions < starts + side)).to(self._corners.device)

    def _signs(self, shape: tuple[int, ...]) -> Tensor:
        return torch.where(self._target.draws.uniform(shape) < 0.5, -1.0, 1.0).to(
            self._target.images
        )

    def _at(self, corners: Tensor, rows: Tensor) -> Tensor:
        threat = self._target.threat
        images = self._target.images[rows]
        return threat.project(threat.step(images, corners, threat.epsilon), images)
