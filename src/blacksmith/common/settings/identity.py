"""A run's id: a hash of everything that affects its result, and of nothing else."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from blacksmith.common.settings.blocks import Block
from blacksmith.common.settings.merging import flattened

# The settings that name local files. A file counts by its content, wherever it lies.
EXTRA_DATA = "data.extra.path"
PATH_KEYS = (
    "data.path",
    EXTRA_DATA,
    "model.pretrained",
    "model.file",
    "method.file",
    "init",
    "evaluate.file",
)
MODEL_CODE = "model.code"  # among a run's contents: the digest of a user's own model
DATA_DIVISION = "data.division"  # and that of `Source.division_of`
FP16_ATTACK = "method.fp16"  # marks the runs of methods whose attack overflowed in release 0.2
# Of the rules that judge a run. Up to release 0.2, PGD did, and runs had their base ids.
REVISION = 2
# These say only where in such files to look, and the content's digest covers what is found there.
_LOCATORS = ("data.splits", "data.extra.format", "data.extra.label_column")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar", ".pkl", ".npz")


def names_a_repository(pretrained: str) -> bool:
    """Return whether `model.pretrained` could be OWNER/NAME on the Hugging Face hub."""
    return bool(_REPOSITORY.fullmatch(pretrained)) and not pretrained.endswith(_WEIGHTS_SUFFIXES)


def digest(value: Any) -> str:
    """Return a short, stable name for plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def run_id(settings: Block, contents: Mapping[str, str]) -> str:
    """Hash a run's settings with `contents`, which has the digests of the files that they name."""
    departures = flattened(_departures(settings))
    idle = ("data.extra.",) if departures.get("data.extra.share") == 0 else ()
    stated = {
        key: value
        for key, value in departures.items()
        if not (key in PATH_KEYS and isinstance(value, str))
        and not key.startswith(_LOCATORS + idle)
        and key != "data.label"
    }
    return digest(stated | dict(contents))


def revised(base_id: str) -> str:
    """Return a run's id under the present rules, which choose its weights and when it stops."""
    return digest([base_id, REVISION])


def _departures(block: Block) -> dict[str, Any]:
    """Return what differs from the defaults, so that a later setting leaves old ids alone."""
    departures = {}
    for key, field in type(block).model_fields.items():
        value = getattr(block, key)
        default = field.get_default(call_default_factory=True)
        if key == "name" or _plain(value) != _plain(default):
            departures[key] = _departures(value) if isinstance(value, Block) else value
    return departures


def _plain(value: Any) -> Any:
    return value.model_dump() if isinstance(value, Block) else value
