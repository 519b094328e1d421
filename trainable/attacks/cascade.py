"""`cascade`: close to AutoAttack's answer, by spending steps only where they can still win.

Every stage works on the images that the stages before it left standing. The expensive stages
start with the few images that came nearest to breaking, and take on more only while they win.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from trainable.attacks.ascent import Pairs, Steps, ascend
from trainable.attacks.attacked_model import AttackedModel
from trainable.attacks.pgd import pgd
from trainable.attacks.square import FULL_QUERIES, Square
from trainable.attacks.survivors import Survivors
from trainable.threat import Draws, ThreatModel

_PGD_STEPS = 10
_UNTARGETED = Steps(10)
_ON_EACH_TARGET = Steps(3)
_MOST_TARGETS = 9  # as in AutoAttack
_TARGETS_AT_ONCE = 3  # this bounds the copies of the images that are in memory
# The longer runs, and how many pairs of an image and a target get them for each survivor.
_ROUNDS = ((Steps(10), 1.0), (Steps(25), 0.3), (Steps(100), 0.08))
_NEAR_MISSES = 0.02  # pairs for each survivor
_NEAR_MISS_STARTS = 6
_NEAREST_MISS_STARTS = 0.1  # for each survivor
_NEAR_MISS_STEPS = Steps(50, first=0.5, last=0.005)
# Where the loss is rugged, runs end on plateaus. Long steps without momentum get off those.
_LEAPING = Steps(20, first=1.5, last=0.05, momentum=0.0)
_LEAPING_TARGETS = 3
_FIRST_RESTART = 0.7  # the share of the survivors that it takes; the others take all
_MOST_RESTARTS = 16
_RUGGED = 3  # images; once restarts have broken so many, they end only after several in vain
_PATIENCE = 3
# Square's queries, and the share of the survivors that gets so many. The first row is the pilot.
_SQUARE_LEVELS = (
    ((100, 0.25), (500, 0.06), (2500, 0.015)),
    ((100, 1.0), (600, 0.25), (FULL_QUERIES, 0.05)),
    ((600, 1.0), (FULL_QUERIES, 0.3)),
    ((FULL_QUERIES, 1.0),),
)


class CascadeFlags(NamedTuple):
    """Which images withstood the cascade, and which stood at two points along the way."""

    robust: Tensor
    pgd: Tensor  # after plain PGD-10
    white_box: Tensor  # after every stage that follows gradients


def cascade(
    attacked: AttackedModel,
    images: Tensor,
    labels: Tensor,
    threat: ThreatModel,
    *,
    draws: Draws,
    batch_size: int,
) -> CascadeFlags:
    """Attack all the images together, with at most `batch_size` points in one pass."""
    survivors = Survivors(attacked, images, labels, threat, batch_size)
    _plain_pgd(survivors, draws)
    after_pgd = survivors.standing.clone()
    _gradient_search(survivors, images, draws)
    _restarts(survivors, draws)
    white_box = survivors.standing.clone()
    _black_box_search(survivors, draws)
    return CascadeFlags(survivors.standing, after_pgd, white_box)


def _plain_pgd(survivors: Survivors, draws: Draws) -> None:
    """It breaks the easy images cheaply, and the masking signs compare with it."""
    for rows in survivors.rows.split(survivors.batch_size):
        survivors.standing[rows] = pgd(
            survivors.attacked,
            survivors.images[rows],
            survivors.labels[rows],
            survivors.threat,
            survivors.standing[rows],
            draws=draws,
            steps=_PGD_STEPS,
            step=survivors.threat.epsilon / 4,
        )


def _gradient_search(survivors: Survivors, starts: Tensor, draws: Draws) -> None:
    """A few steps towards each likely target, then ever longer runs on ever fewer pairs."""
    rows = survivors.rows
    untargeted = Pairs.starting_at(starts[rows], rows, survivors.labels[rows])
    pairs = ascend(survivors, untargeted, _UNTARGETED, targeted=False)
    for rows, targets in _likely_pairs(survivors, survivors.rows, _MOST_TARGETS):
        tried = ascend(survivors, Pairs.starting_at(starts[rows], rows, targets), _ON_EACH_TARGET)
        pairs = Pairs.joined([pairs, tried]).nearest(len(survivors), survivors)
    pairs = _longer_runs(survivors, pairs, _ROUNDS)
    _retry_near_misses(survivors, pairs, draws)


def _longer_runs(
    survivors: Survivors, pairs: Pairs, rounds: Sequence[tuple[Steps, float]]
) -> Pairs:
    for steps, pairs_per_image in rounds:
        count = math.ceil(pairs_per_image * len(survivors))
        pairs = ascend(survivors, pairs.nearest(count, survivors), steps)
    return pairs


def _retry_near_misses(survivors: Survivors, pairs: Pairs, draws: Draws) -> None:
    """Whether a pair that all but broke does break is a matter of its start, so it gets many."""
    count = len(survivors)
    few_starts = (math.ceil(_NEAR_MISSES * count), _NEAR_MISS_STARTS)
    many_starts = (1, math.ceil(_NEAREST_MISS_STARTS * count))
    for pair_count, repeats in (few_starts, many_starts):
        nearest = pairs.nearest(pair_count, survivors)
        rows = nearest.rows.repeat(repeats)
        starts = survivors.threat.random_start(survivors.images[rows], draws)
        retried = Pairs.starting_at(starts, rows, nearest.targets.repeat(repeats))
        ascend(survivors, retried, _NEAR_MISS_STEPS)


def _leaping_search(survivors: Survivors, share: float, draws: Draws) -> None:
    """Long steps from random starts, towards the likeliest targets."""
    rows, targets = next(_likely_pairs(survivors, survivors.nearest(share), _LEAPING_TARGETS))
    starts = survivors.threat.random_start(survivors.images[rows], draws)
    pairs = ascend(survivors, Pairs.starting_at(starts, rows, targets), _LEAPING)
    _longer_runs(survivors, pairs, _ROUNDS[1:])


def _restarts(survivors: Survivors, draws: Draws) -> None:
    """The two searches take turns from random starts, for as long as they break images."""
    at_first = len(survivors)
    in_vain = 0
    for number in range(_MOST_RESTARTS):
        before = len(survivors)
        if number % 2:
            starts = survivors.threat.random_start(survivors.images, draws)
            _gradient_search(survivors, starts, draws)
        else:
            _leaping_search(survivors, 1.0 if number else _FIRST_RESTART, draws)
        in_vain = in_vain + 1 if len(survivors) == before else 0
        if in_vain >= (_PATIENCE if at_first - len(survivors) >= _RUGGED else 1):
            return


def _likely_pairs(
    survivors: Survivors, rows: Tensor, target_count: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Rows and their targets, a few targets at a time, of the images that still stand."""
    for targets in survivors.wrong_classes[:, :target_count].split(_TARGETS_AT_ONCE, dim=1):
        rows = rows[survivors.standing[rows]]
        yield rows.repeat_interleave(targets.shape[1]), targets[rows].flatten()


def _black_box_search(survivors: Survivors, draws: Draws) -> None:
    """Square on a few images. Each win shows that gradients mislead, and widens the search."""
    square = Square(survivors, draws)
    for level in _SQUARE_LEVELS:
        before = len(survivors)
        for queries, share in level:
            square.search(survivors.nearest(share), queries)
        if len(survivors) == before:
            return
