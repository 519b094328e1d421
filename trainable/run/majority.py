"""Tells a model that has learnt from one that does no better than always naming one class.

No attack moves a constant answer, so such a model looks robust: on 9:1 classes, 90% robust.
"""

import math
from collections.abc import Mapping
from typing import Any

_IMBALANCE = 0.05  # of the commonest class's share, over an equal one


def beats_majority(clean: float, majority: float, images: int) -> bool:
    """Return whether clean accuracy exceeds the commonest class's share by a standard error."""
    if majority == 1:
        return True  # images of one class cannot tell
    standard_error = math.sqrt(majority * (1 - majority) / images)
    # Capped, so that a model can still pass where the other classes have only an image or two.
    return clean > majority + min(standard_error, (1 - majority) / 2)


def has_learnt(clean: float, row: Mapping[str, Any]) -> bool:
    """Judge a clean accuracy on the probe of an epoch's row. Older rows give no majority."""
    if "val_majority" not in row:
        return True
    return beats_majority(clean, row["val_majority"], row["probe_size"])


def is_imbalanced(majority: float, classes: int) -> bool:
    """Return whether naming the commonest class is clearly better than guessing."""
    return majority > 1 / classes + _IMBALANCE
