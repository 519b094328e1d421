"""`blacksmith list`, and the runs of a `--dry-run`."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from trainable.errors import InputError, suggest

if TYPE_CHECKING:
    from sweeps.spec.schema import Sweep


def catalogue(kind: str) -> str:
    kinds = {"methods": _methods, "presets": _presets, "models": _models, "attacks": _attacks}
    if kind not in kinds:
        raise InputError(f"there is no list of '{kind}'. {suggest(kind, kinds)}")
    entries = kinds[kind]()
    width = max(map(len, entries))
    return "".join(f"{name:{width}}  {text}\n" for name, text in entries.items())


def planned_runs(sweep: "Sweep", out: str | None) -> str:
    """Validates the sweep as a launch does, but downloads nothing and writes nothing."""
    from sweeps.launching import checked_plan, output_store, size_text
    from trainable.storage.run_folder import RunFolder

    store = output_store(sweep, out)
    plan = checked_plan(sweep, store, fetch=False)
    lines = []
    stored = set((store / "runs").names())
    for note in plan.notes:
        print(f"{sweep.name}: {note}", file=sys.stderr)
    for warning in plan.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    for cell in plan.cells:
        if sweep.search:
            lines.append(f"{cell.name}: a search over {', '.join(sweep.search.space)}")
        for seed in [] if sweep.search else sweep.seeds:
            run_id = cell.spec.with_seed(seed).id
            state = (
                f"  ({RunFolder.of_sweep(store, run_id).record().outcome})"
                if run_id in stored
                else ""
            )
            lines.append(f"{run_id}  {cell.name} seed={seed}{state}")
    return "\n".join([*lines, f"{sweep.name}: {size_text(plan)}"]) + "\n"


def _methods() -> Mapping[str, str]:
    from trainable.methods.registry import METHODS, summary_of

    return {name: summary_of(METHODS[name]) for name in sorted(METHODS)}


def _presets() -> Mapping[str, str]:
    from sweeps.spec.reading import presets

    return presets()


def _models() -> Mapping[str, str]:
    from trainable.models.building import OWN_MODELS, summary_of

    return {name: summary_of(name) for name in OWN_MODELS} | {
        "vit_base_patch16_224.orig_in21k": "The Blacksmith paper's ViT-B. Any timm name works."
    }


def _attacks() -> Mapping[str, str]:
    from trainable.evaluation.settings import ATTACKS

    return ATTACKS
