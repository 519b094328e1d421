"""`blacksmith run --dry-run`: lists a sweep's runs, and with --estimate what they would cost."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch

from blacksmith.analysis.compare.sequential import pairs_needed, risk_of
from blacksmith.common.errors import InputError
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.sweeps.console import Console, duration
from blacksmith.sweeps.launch.planning import (
    checked_plan,
    compare_with_folder,
    output_store,
    size_text,
)
from blacksmith.sweeps.search.budget import most_pairs
from blacksmith.sweeps.sweep_file.plan import Plan
from blacksmith.sweeps.sweep_file.reading import Location
from blacksmith.sweeps.sweep_file.schema import Budget, Sweep
from blacksmith.trainable.attacks.settings import Attack
from blacksmith.trainable.checkup import cost
from blacksmith.trainable.checkup.pace import Pace, measure_pace, pace_key
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.settings import RunSettings
from blacksmith.trainable.runtime.gpu import is_out_of_memory
from blacksmith.trainable.runtime.hardware import Hardware, usable_cpus

_KEPT_WEIGHTS = 3  # the best, the last, and MLflow's copy
_KEPT_CHECKPOINTS = 2
# Probes and tests are estimated for runs in which these shares of the images are robust.
_ROBUST_SHARES = (0.0, 0.5, 1.0)


@dataclass
class Estimate:
    """The sums over a sweep's runs. Times are in seconds of one run's device or share of it."""

    training: float = 0.0
    probes: np.ndarray = field(default_factory=lambda: np.zeros(3))  # at each robust share
    tests: np.ndarray = field(default_factory=lambda: np.zeros(3))
    stored_bytes: int = 0
    paces: dict[str, Pace] = field(default_factory=dict)

    @property
    def total(self) -> np.ndarray:
        return self.training + self.probes + self.tests


@dataclass(frozen=True, repr=False)
class DryRun:
    """What a sweep would train. Printing it gives the list that `--dry-run` prints."""

    runs: pd.DataFrame  # a grid's run_id, cell, seed and stored outcome; a search has only cells
    text: str

    def __repr__(self) -> str:
        return self.text


def planned_runs(
    sweep: Sweep, out: Location | None, estimate: bool, parallel: int | None
) -> DryRun:
    """List each run or search, and then their number. Nothing is downloaded or written."""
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
    rows: list[dict[str, object]] = []
    for cell in plan.cells:
        if sweep.search:
            lines.append(f"{cell.name}: a search over {', '.join(sweep.search.space)}")
            rows.append({"cell": cell.name})
            continue
        for seed in sweep.seeds:
            run_id = cell.spec.with_seed(seed).id
            outcome = (
                RunFolder.of_sweep(store, run_id).record().outcome if run_id in stored else None
            )
            lines.append(f"{run_id}  {cell.name} seed={seed}{f'  ({outcome})' if outcome else ''}")
            rows.append({"run_id": run_id, "cell": cell.name, "seed": seed, "outcome": outcome})
    lines.append(f"{sweep.name}: {size_text(plan)}")
    if sweep.search and (limit := sweep.search.limit):
        lines.append(_what_it_buys(plan, limit, parallel, console))
    text = "\n".join(lines) + "\n" + (estimate_text(plan, parallel, console) if estimate else "")
    return DryRun(pd.DataFrame(rows, columns=["run_id", "cell", "seed", "outcome"]), text)


def _what_it_buys(plan: Plan, limit: Budget, parallel: int | None, console: Console) -> str:
    """Say how a search's budget is divided. A time is turned into runs by timing a few steps."""
    runs, basis = int(limit.amount), ""
    if limit.unit != "runs":
        estimate, _, at_once = _timed(plan, parallel, console)
        seconds = estimate.total[1] / plan.sweep.most_runs_in_a_cell  # of one run in every cell
        devices = at_once if limit.unit == "hours" else 1 / (plan.sweep.resources.stated_gpu or 1)
        runs = int(3600 * limit.amount * devices / seconds)
        basis = f"At this machine's pace, that is about {runs} whole runs a cell. "
    assert plan.sweep.search is not None
    pairs = most_pairs(runs, len(plan.sweep.search.confirm_seeds or []))
    return (
        f"{basis}At least {max(0, runs - 2 * pairs)} runs go to candidates, and up to {pairs} "
        f"pairs to fresh seeds. {_what_pairs_show(pairs)}"
    )


def _what_pairs_show(pairs: int) -> str:
    # One pair's gain varies √2 times as much as one run does.
    gains = (tenths / 10 for tenths in range(1, 100))
    shown = (gain for gain in gains if pairs_needed(gain / math.sqrt(2), risk_of(1)) <= pairs)
    if (gain := next(shown, None)) is None:
        return "Those are too few to confirm a gain."
    return f"Those confirm a gain of {gain:g} standard deviations of a run, in 4 tries of 5."


def estimate_text(plan: Plan, parallel: int | None, console: Console) -> str:
    """Say what all runs would cost."""
    estimate, hardware, at_once = _timed(plan, parallel, console)
    return _text(estimate, plan.sweep, hardware, at_once)


def _timed(plan: Plan, parallel: int | None, console: Console) -> tuple[Estimate, Hardware, int]:
    """Time a few steps of each distinct cell. The number is of the runs that train at once."""
    sweep = plan.sweep
    device = sweep.resources.device
    hardware = Hardware.pick(device=device)
    at_once = min(
        _slots(sweep, hardware), parallel or math.inf, len(plan.cells) * sweep.most_runs_in_a_cell
    )
    neighbours = int(at_once) - 1 if hardware.device.type == "cpu" else 0
    estimate = Estimate()
    with _as_in_a_sweep(sweep.resources.cpu, neighbours):
        for cell in plan.cells:
            settings = cell.spec.settings
            key = pace_key(settings)
            if key not in estimate.paces:
                console.say(f"timing {cell.name}")
                estimate.paces[key] = _pace_of(settings, plan.assets, device, cell.name)
            _add_cell(estimate, sweep, settings, estimate.paces[key], plan.assets)
    return estimate, hardware, int(at_once)


def _slots(sweep: Sweep, hardware: Hardware) -> int:
    slots = math.floor(usable_cpus() / sweep.resources.cpu)
    if hardware.device.type != "cpu":
        on_each = math.floor(1 / (sweep.resources.stated_gpu or 1))
        slots = min(slots, torch.accelerator.device_count() * on_each)
    return max(1, slots)


def _pace_of(settings: RunSettings, assets: Assets, device: str, name: str) -> Pace:
    hardware = Hardware.pick(settings.precision, device)
    train_images = assets.sizes(settings.data)[0]
    try:
        return measure_pace(settings, assets.shape(settings.data), train_images, hardware)
    except InputError:
        raise
    except Exception as error:  # a user's method may raise anything
        if is_out_of_memory(error):
            raise InputError(f"{name} does not fit in memory here. Lower batch_size") from None
        raise InputError(f"{name} cannot train: {type(error).__name__}: {error}") from None


def _add_cell(
    estimate: Estimate, sweep: Sweep, settings: RunSettings, pace: Pace, assets: Assets
) -> None:
    train, validation, test = assets.sizes(settings.data)
    runs = sweep.most_runs_in_a_cell
    tested = runs
    if sweep.search:
        tested = 2 * (most_pairs(runs) if sweep.search.limit else len(sweep.confirm_seeds))
    estimate.training += runs * cost.training_seconds(settings, pace, train)
    for place, share in enumerate(_ROBUST_SHARES):
        estimate.probes[place] += runs * cost.probe_seconds(settings, pace, validation, share)
        estimate.tests[place] += tested * cost.attack_seconds(sweep.attacks, pace, test, share)
        if sweep.search and sweep.search.score == "cascade":
            score = cost.attack_seconds([Attack(name="cascade")], pace, validation, share)
            estimate.tests[place] += (runs - tested) * score
    estimate.probes[-1] += runs * cost.confirming_seconds(settings, pace, validation)
    estimate.stored_bytes += runs * _KEPT_WEIGHTS * pace.weights_bytes


@contextmanager
def _as_in_a_sweep(cpus: float, neighbours: int) -> Iterator[None]:
    """Give the block a run's threads, beside as much other work, since cores slow each other."""
    has_ended = threading.Event()

    def keep_busy() -> None:
        square = torch.ones(768, 768)
        while not has_ended.is_set():
            square @ square

    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, int(cpus)))
    others = [threading.Thread(target=keep_busy) for _ in range(neighbours)]
    for other in others:
        other.start()
    try:
        yield
    finally:
        has_ended.set()
        for other in others:
            other.join()
        torch.set_num_threads(threads)


def _text(estimate: Estimate, sweep: Sweep, hardware: Hardware, at_once: int) -> str:
    paces = estimate.paces.values()
    memory = max(pace.memory_gib for pace in paces)
    checkpoints = at_once * _KEPT_CHECKPOINTS * max(pace.state_bytes for pace in paces)
    size = f", at {sweep.most_runs_in_a_cell} runs a cell" if sweep.search else ""
    training = estimate.training
    lines = [
        f"Estimate for {hardware.describe()['device']}{size}:",
        f"  {'training':10}{training / 3600:.3f} device hours ({duration(training)})",
    ]
    ranges = {"probes": estimate.probes, "tests": estimate.tests, "in all": estimate.total}
    for name, (least, _, most) in ranges.items():
        hours = f"{least / 3600:.3f} to {most / 3600:.3f} device hours"
        lines.append(f"  {name:10}{hours} ({duration(least)} to {duration(most)})")
    lines.append(f"  {'memory':10}{memory:.2f} GiB at the peak of a run")
    lines.append(f"  {'disk':10}{(estimate.stored_bytes + checkpoints) / 2**30:.3f} GiB")
    if fewer := [pace.fewer_images for pace in paces if pace.fewer_images]:
        lines.append(
            f"A step is so slow here that batches of only {min(fewer)} images were timed. So the "
            "times are rough, and a whole batch takes more memory."
        )
    lines.append(_gpu_sentence(hardware, memory))
    least, middle, most = map(duration, estimate.total / at_once)
    lines.append(f"With {at_once} at once, it takes {least} to {most} here.")
    if hardware.device.type != "cpu" and (sweep.resources.stated_gpu or 1) < 1:
        lines[-1] += " Runs that share a GPU slow each other down, which was not timed."
    lines.append(
        f"The ranges go from no robust image to all of them. With half, it takes about {middle}. "
        "Every run counts in full, though collapses and ASHA end some early."
    )
    return "\n".join(lines) + "\n"


def _gpu_sentence(hardware: Hardware, memory_gib: float) -> str:
    fitting = cost.runs_that_fit(hardware, memory_gib)
    if fitting is None:
        return "No GPU was timed. Run this on a GPU machine to see how many runs fit on one."
    return (
        f"Runs that fit in this GPU's memory: {fitting}, with resources.gpu="
        f"{cost.share_for(fitting):g}. resources.gpu=auto finds how many are fastest."
    )
