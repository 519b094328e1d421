"""`blacksmith run --dry-run`: validate a sweep as a launch does, and list its runs."""

from sweeps.commands.estimate import estimate_text
from sweeps.console import Console
from sweeps.launch.planning import checked_plan, compare_with_folder, output_store, size_text
from sweeps.sweep_file.schema import Sweep
from trainable.storage.run_folder import RunFolder


def planned_runs(sweep: Sweep, out: str | None, estimate: bool, parallel: int | None) -> str:
    """A line for each run or search, then their number. Nothing is downloaded or written."""
    store = output_store(sweep, out)
    plan = checked_plan(sweep, store, fetch=False)
    compare_with_folder(plan, store, say=None)
    console = Console()
    for note in plan.notes:
        console.say(f"{sweep.name}: {note}")
    for warning in plan.warnings:
        console.warn(warning)
    stored = set((store / "runs").names())
    lines = []
    for cell in plan.cells:
        if sweep.search:
            lines.append(f"{cell.name}: a search over {', '.join(sweep.search.space)}")
            continue
        for seed in sweep.seeds:
            run_id = cell.spec.with_seed(seed).id
            line = f"{run_id}  {cell.name} seed={seed}"
            if run_id in stored:
                line += f"  ({RunFolder.of_sweep(store, run_id).record().outcome})"
            lines.append(line)
    text = "\n".join([*lines, f"{sweep.name}: {size_text(plan)}"]) + "\n"
    return text + estimate_text(plan, parallel, console) if estimate else text
