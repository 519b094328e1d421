"""`cascade`: close to AutoAttack's answer, by spending steps only where they can still win.

Every stage works on the images that the stages before it left standing. The expensive stages
start with the few images that came nearest to breaking, and take on more only while they win.
"""

import math
from collections.abc import Callable, Sequence

from torch import Tensor

from blacksmith.trainable.attacks.ascent import Pairs, Steps, ascend
from blacksmith.trainable.attacks.pgd import PgdSteps, pgd, pgd_examples
from blacksmith.trainable.attacks.square import FULL_QUERIES, Square
from blacksmith.trainable.attacks.survivors import Survivors, SurvivorsWithPoints
from blacksmith.trainable.attacks.target import Flags, Runner, Target

# Of the images. Beyond this, the gradients are so poor that the search goes on without wins too.
_FAR_BELOW_PGD = 0.15
_PLAIN_PGD = PgdSteps(10)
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


class CascadeRunner(Runner):
    """Runs the attack `cascade`."""

    takes_whole_chunk = True

    def points(self, target: Target) -> Tensor:
        survivors = SurvivorsWithPoints(target)
        for rows in survivors.rows.split(target.batch_size) if len(survivors) else ():
            points = pgd_examples(target.take(rows), _PLAIN_PGD)
            logits = target.attacked.searched_logits(points)
            broken = ~target.attacked.still_correct(points, target.labels[rows], logits)
            survivors.report(rows[broken], points[broken], logits[broken])
        _later_stages(survivors)
        return survivors.points

    def flags(self, target: Target) -> Flags:
        return cascade(target)


def cascade(target: Target) -> Flags:
    """Return which images are `robust`, and which stood after `pgd` and the `white_box` stages."""
    survivors = Survivors(target)
    # PGD breaks the easy images cheaply, and the masking signs compare with it.
    for rows in survivors.rows.split(target.batch_size):
        survivors.standing[rows] = pgd(target.take(rows), survivors.standing[rows], _PLAIN_PGD)
    return _later_stages(survivors)


def _later_stages(survivors: Survivors) -> Flags:
    after_pgd = survivors.standing.clone()

    def is_masked() -> bool:
        return int(after_pgd.sum()) - len(survivors) > _FAR_BELOW_PGD * len(after_pgd)

    _untargeted_search(survivors)
    _targeted_searches(survivors, is_masked)
    white_box = survivors.standing.clone()
    _black_box_search(survivors, is_masked())
    return {"robust": survivors.standing, "pgd": after_pgd, "white_box": white_box}


def short_cascade(target: Target) -> Tensor:
    """Return which images withstand three stages. They cost four PGD-10s and undo most masking."""
    survivors = Survivors(target)
    _untargeted_search(survivors)
    likely = _likely_pairs(survivors, _TARGETS_AT_ONCE)
    _restart(survivors, likely.nearest(len(survivors), survivors), _RESTART)
    return survivors.standing


def _untargeted_search(survivors: Survivors) -> None:
    # It sees through a saturated softmax, and reaches classes beyond the likeliest few.
    rows = survivors.rows
    pairs = Pairs.starting_at(survivors.target.images[rows], rows, survivors.target.labels[rows])
    ascend(survivors, pairs, _UNTARGETED, targeted=False)


def _targeted_searches(survivors: Survivors, is_masked: Callable[[], bool]) -> None:
    """Search once, and restart the nearest pairs. If that still wins, repeat both."""
    in_vain = 0
    for number in range(_MOST_SEARCHES):
        before = len(survivors)
        if not before:
            return
        likely = _likely_pairs(survivors, _MOST_TARGETS)
        pairs = likely
        for steps, pairs_per_image in _ROUNDS:
            count = math.ceil(pairs_per_image * len(survivors))
            pairs = ascend(survivors, pairs.nearest(count, survivors), steps)
        _retry_near_misses(survivors, pairs)
        if not number:
            before = len(survivors)  # what the first search breaks is no sign of a rugged loss
        _restart(survivors, likely.nearest(len(survivors), survivors), _RESTART)
        in_vain = in_vain + 1 if len(survivors) == before else 0
        if in_vain >= (_PATIENCE if is_masked() else 1):
            return


def _likely_pairs(survivors: Survivors, targets: int) -> Pairs:
    """Step a little towards each of the likeliest wrong classes, and return the nearest pairs."""
    kept: list[Pairs] = []
    for classes in survivors.wrong_classes[:, :targets].split(_TARGETS_AT_ONCE, dim=1):
        rows = survivors.rows.repeat_interleave(classes.shape[1])
        starts = survivors.random_starts(rows)
        pairs = Pairs.starting_at(starts, rows, classes[survivors.rows].flatten())
        tried = ascend(survivors, pairs, _ON_EACH_TARGET)
        kept = [Pairs.joined([*kept, tried]).nearest(2 * len(survivors), survivors)]
    return kept[0]


def _retry_near_misses(survivors: Survivors, pairs: Pairs) -> None:
    # Whether a pair that all but broke does break is a matter of its start, so it gets many.
    count = len(survivors)
    few_starts = (math.ceil(_NEAR_MISSES * count), _NEAR_MISS_STARTS)
    many_starts = (1, math.ceil(_NEAREST_MISS_STARTS * count))
    for pair_count, repeats in (few_starts, many_starts):
        nearest = pairs.nearest(pair_count, survivors)
        _restart(survivors, nearest, _NEAR_MISS_STEPS, repeats)


def _restart(survivors: Survivors, pairs: Pairs, steps: Steps, repeats: int = 1) -> None:
    """Run each pair from so many new random starts."""
    rows = pairs.rows.repeat(repeats)
    starts = survivors.random_starts(rows)
    ascend(survivors, Pairs.starting_at(starts, rows, pairs.targets.repeat(repeats)), steps)


def _black_box_search(survivors: Survivors, is_masked: bool) -> None:
    """Run Square on a few images. Each win shows that gradients mislead, and widens the search."""
    square = Square(survivors)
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
