"""`cascade`: close to AutoAttack's answer, by spending steps only where they can still win.

Every stage works on the images that the stages before it left standing. The expensive stages
start with the few images that came nearest to breaking, and take on more only while they win.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from trainable.attacks.ascent import Pairs, Steps, ascend
from trainable.attacks.attacked_model import AttackedModel
from trainable.attacks.pgd import pgd, pgd_examples
from trainable.attacks.square import FULL_QUERIES, Square
from trainable.attacks.survivors import Survivors, SurvivorsWithPoints
from trainable.threat import Draws, ThreatModel

# Of the images. Beyond this, the gradients are so poor that the search goes on without wins too.
_FAR_BELOW_PGD = 0.15
_PGD_STEPS = 10
_UNTARGETED = Steps(6)
# Long steps without momentum get off the plateaus of a rugged loss, and so rank its targets best.
_ON_EACH_TARGET = Steps(5, first=2.0, last=0.2, momentum=0.0)
_MOST_TARGETS = 9  # as in AutoAttack
_TARGETS_AT_ONCE = 3  # this bounds the copies of the images that are in memory
# The longer runs, and how many pairs of an image and a target get them for each survivor.
_ROUNDS = (
    (Steps(10, first=1.0, last=0.1, momentum=0.0), 1.25),
    (Steps(25), 0.3),
    (Steps(100), 0.06),
)
_NEAR_MISSES = 0.015  # pairs for each survivor
_NEAR_MISS_STARTS = 6
_NEAREST_MISS_STARTS = 0.08  # for each survivor
_NEAR_MISS_STEPS = Steps(50, first=0.5, last=0.005)
_RESTART = Steps(20, first=2.0, last=0.05, momentum=0.0)
_MOST_SEARCHES = 12
_PATIENCE = 3  # searches in vain, where PGD is far off; elsewhere one is enough
# Square's queries, and the share of the survivors that gets so many. The first row is the pilot.
# Most of Square's wins come late, so each row takes some images to the end.
_SQUARE_LEVELS = (
    ((100, 0.15), (500, 0.04), (FULL_QUERIES, 0.012)),
    ((100, 0.75), (500, 0.2), (FULL_QUERIES, 0.08)),
    ((600, 1.0), (FULL_QUERIES, 0.25)),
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
    return _later_stages(survivors, draws)


def cascade_points(
    attacked: AttackedModel,
    images: Tensor,
    labels: Tensor,
    threat: ThreatModel,
    *,
    draws: Draws,
    batch_size: int,
) -> Tensor:
    """The most harmful point that the cascade finds for each image."""
    survivors = SurvivorsWithPoints(attacked, images, labels, threat, batch_size)
    for rows in survivors.rows.split(batch_size) if len(survivors) else ():
        points = pgd_examples(
            attacked,
            images[rows],
            labels[rows],
            threat,
            draws=draws,
            steps=_PGD_STEPS,
            step=threat.epsilon / 4,
        )
        logits = attacked.searched_logits(points)
        broken = ~attacked.still_correct(points, labels[rows], logits)
        survivors.report(rows[broken], points[broken], logits[broken])
    _later_stages(survivors, draws)
    return survivors.points


def _later_stages(survivors: Survivors, draws: Draws) -> CascadeFlags:
    after_pgd = survivors.standing.clone()

    def is_masked() -> bool:
        return int(after_pgd.sum()) - len(survivors) > _FAR_BELOW_PGD * len(after_pgd)

    _untargeted_search(survivors)
    _targeted_searches(survivors, draws, is_masked)
    white_box = survivors.standing.clone()
    _black_box_search(survivors, draws, is_masked())
    return CascadeFlags(survivors.standing, after_pgd, white_box)


def short_cascade(
    attacked: AttackedModel,
    images: Tensor,
    labels: Tensor,
    threat: ThreatModel,
    *,
    draws: Draws,
    batch_size: int,
) -> Tensor:
    """Which images withstand three of its stages. They cost four PGD-10s, and undo most masking."""
    survivors = Survivors(attacked, images, labels, threat, batch_size)
    _untargeted_search(survivors)
    likely = _likely_pairs(survivors, draws, _TARGETS_AT_ONCE)
    _restart(survivors, likely.nearest(len(survivors), survivors), _RESTART, draws)
    return survivors.standing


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


def _untargeted_search(survivors: Survivors) -> None:
    """It sees through a saturated softmax, and reaches classes beyond the likeliest few."""
    rows = survivors.rows
    pairs = Pairs.starting_at(survivors.images[rows], rows, survivors.labels[rows])
    ascend(survivors, pairs, _UNTARGETED, targeted=False)


def _targeted_searches(survivors: Survivors, draws: Draws, is_masked: Callable[[], bool]) -> None:
    """One search, and a restart of its nearest pairs. If that still wins, both are repeated."""
    in_vain = 0
    for number in range(_MOST_SEARCHES):
        before = len(survivors)
        if not before:
            return
        likely = _likely_pairs(survivors, draws, _MOST_TARGETS)
        pairs = likely
        for steps, pairs_per_image in _ROUNDS:
            count = math.ceil(pairs_per_image * len(survivors))
            pairs = ascend(survivors, pairs.nearest(count, survivors), steps)
        _retry_near_misses(survivors, pairs, draws)
        if not number:
            before = len(survivors)  # what the first search breaks is no sign of a rugged loss
        _restart(survivors, likely.nearest(len(survivors), survivors), _RESTART, draws)
        in_vain = in_vain + 1 if len(survivors) == before else 0
        if in_vain >= (_PATIENCE if is_masked() else 1):
            return


def _likely_pairs(survivors: Survivors, draws: Draws, targets: int) -> Pairs:
    """A few steps towards each of the likeliest wrong classes. Returns the nearest pairs."""
    kept: list[Pairs] = []
    for classes in survivors.wrong_classes[:, :targets].split(_TARGETS_AT_ONCE, dim=1):
        rows = survivors.rows.repeat_interleave(classes.shape[1])
        starts = survivors.threat.random_start(survivors.images[rows], draws)
        pairs = Pairs.starting_at(starts, rows, classes[survivors.rows].flatten())
        tried = ascend(survivors, pairs, _ON_EACH_TARGET)
        kept = [Pairs.joined([*kept, tried]).nearest(2 * len(survivors), survivors)]
    return kept[0]


def _retry_near_misses(survivors: Survivors, pairs: Pairs, draws: Draws) -> None:
    """Whether a pair that all but broke does break is a matter of its start, so it gets many."""
    count = len(survivors)
    few_starts = (math.ceil(_NEAR_MISSES * count), _NEAR_MISS_STARTS)
    many_starts = (1, math.ceil(_NEAREST_MISS_STARTS * count))
    for pair_count, repeats in (few_starts, many_starts):
        nearest = pairs.nearest(pair_count, survivors)
        _restart(survivors, nearest, _NEAR_MISS_STEPS, draws, repeats)


def _restart(
    survivors: Survivors, pairs: Pairs, steps: Steps, draws: Draws, repeats: int = 1
) -> None:
    """Run each pair from so many new random starts."""
    rows = pairs.rows.repeat(repeats)
    starts = survivors.threat.random_start(survivors.images[rows], draws)
    ascend(survivors, Pairs.starting_at(starts, rows, pairs.targets.repeat(repeats)), steps)


def _black_box_search(survivors: Survivors, draws: Draws, is_masked: bool) -> None:
    """Square on a few images. Each win shows that gradients mislead, and widens the search."""
    square = Square(survivors, draws)
    white_box_margins = survivors.margins.clone()

    def wins_at(level: Sequence[tuple[int, float]]) -> bool:
        before = len(survivors)
        for queries, share in level:
            wanted = share * len(survivors)  # images
            # Where that is under half an image, one image gets fewer queries.
            queries = min(queries, math.ceil(2 * wanted * queries))
            square.search(survivors.nearest(max(1, round(wanted))), queries)
        return len(survivors) < before

    pilot, *wider_levels = _SQUARE_LEVELS
    # The pilot's few images may all hold. It is enough that it gets nearer than the gradients did.
    if is_masked or wins_at(pilot) or (square.margins < white_box_margins).any():
        for level in wider_levels:
            if not wins_at(level):
                return
