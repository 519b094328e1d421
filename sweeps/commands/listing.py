"""`blacksmith list`: the methods, presets, models or attacks that there are."""

from collections.abc import Mapping

from blacksmith.common.catalogue import ATTACKS
from blacksmith.common.errors import InputError, suggest


def catalogue(kind: str) -> str:
    """Return a line for each entry of that kind, with its name first."""
    kinds = {"methods": _methods, "presets": _presets, "models": _models, "attacks": _attacks}
    if kind not in kinds:
        raise InputError(f"there is no list of '{kind}'. {suggest(kind, kinds)}")
    entries = kinds[kind]()
    width = max(map(len, entries))
    return "".join(f"{name:{width}}  {text}\n" for name, text in entries.items())


def _methods() -> Mapping[str, str]:
    from blacksmith.trainable.methods.registry import METHODS, summary_of

    return {name: summary_of(METHODS[name]) for name in sorted(METHODS)}


def _presets() -> Mapping[str, str]:
    from blacksmith.sweeps.sweep_file.reading import presets

    return presets()


def _models() -> Mapping[str, str]:
    from blacksmith.trainable.models.catalogue import summaries

    return summaries() | {
        "vit_base_patch16_224.orig_in21k": "The Blacksmith paper's ViT-B. Any timm name works."
    }


def _attacks() -> Mapping[str, str]:
    return {name: kind.summary for name, kind in ATTACKS.items()}
