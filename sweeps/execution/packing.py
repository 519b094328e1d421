"""`resources.gpu: auto`: finds how many runs at once get the most work out of one GPU."""

import json
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from blacksmith.common.errors import Damaged
from blacksmith.common.settings.identity import digest
from blacksmith.common.storage.store import Store
from blacksmith.common.words import last_line, redacted
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.execution import nodes
from blacksmith.sweeps.execution.cluster import Allocation, WaitNotice
from blacksmith.sweeps.interrupts import check_interrupt
from blacksmith.sweeps.sweep_file.plan import Plan
from blacksmith.trainable.checkup.load import Load
from blacksmith.trainable.checkup.pace import pace_key

_FILE = "gpu-packing.json"
_COUNTS = (2, 3, 4, 6, 8)  # of runs on a GPU, which are tried in turn
_LEAST_GAIN = 1.1  # a smaller one is not worth times that tables must flag
_WINDOW_SECONDS = 2.0  # for each cell and count


def best_count(seconds_a_run: Callable[[int], float], most: int) -> int:
    """Add runs while that raises the throughput. The function times a run among so many."""
    if most == 1:
        return 1
    best, throughput = 1, 1 / seconds_a_run(1)
    for count in sorted({min(count, most) for count in _COUNTS}):
        reached = count / seconds_a_run(count)
        if reached < _LEAST_GAIN * throughput:
            break
        best, throughput = count, reached
    return best


def runs_on_each_gpu(plan: Plan, store: Store, whole: Allocation, console: Console) -> int:
    """Measure the sweep's cells on one of the GPUs, unless an earlier launch has done so."""
    cells = {pace_key(c.spec.settings): c.spec.settings.model_dump(mode="json") for c in plan.cells}
    try:
        with _one_gpu(plan, whole, console) as gpu:
            (name,) = gpu.ask(1, "device_name")
            most = _most_worth_trying(plan, whole)
            key = digest([name, most, sorted(cells)])
            with suppress(Damaged):
                if count := store.read_as(_FILE, lambda text: dict(json.loads(text)).get(key)):
                    return int(count)
            console.say(f"{plan.sweep.name}: timing its cells on {name}, for resources.gpu=auto")
            count = gpu.best_count(list(cells.values()), most)
    except ray.exceptions.RayError as error:  # a run that meets the same fault will report it
        console.warn(
            redacted(f"each run gets a whole GPU, since timing failed: {last_line(str(error))}")
        )
        return 1
    store.write_json(_FILE, {key: count})
    return count


def _most_worth_trying(plan: Plan, whole: Allocation) -> int:
    """Count what the nodes' CPUs allow, and what it takes to give every run a place."""
    offers = [offer for offer in nodes.live_offers() if offer.gpus]
    by_cpu = min(offer.runs_on_each(whole.cpu, 0) // int(offer.gpus) for offer in offers)
    gpus = sum(int(offer.gpus) for offer in offers)
    by_runs = -(-len(plan.cells) * plan.sweep.most_runs_in_a_cell // gpus)
    return max(1, min(by_cpu, by_runs))


class _Gpu:
    """Processes on one GPU, each of which is started when it is first needed."""

    def __init__(self, start: Callable[[], Any], notice: WaitNotice) -> None:
        self._start = start
        self._notice = notice
        self._loads: list[Any] = []

    def best_count(self, cells: list[dict[str, Any]], most: int) -> int:
        for cell in cells if most > 1 else ():
            (fitting,) = self.ask(1, "runs_that_fit", cell)
            most = min(most, fitting or most)

        def seconds_a_run(count: int) -> float:
            seconds = 0.0
            for cell in cells:
                self.ask(count, "prepare", cell)
                seconds += statistics.fmean(self.ask(count, "run_seconds", _WINDOW_SECONDS))
            return seconds

        return best_count(seconds_a_run, most)

    def ask(self, count: int, method: str, *arguments: Any) -> list[Any]:
        """Call a method of `Load` in so many processes at once."""
        has_a_place = bool(self._loads)
        self._loads += [self._start() for _ in range(count - len(self._loads))]
        calls = [getattr(load, method).remote(*arguments) for load in self._loads[:count]]
        while ray.wait(calls, num_returns=count, timeout=0.5)[1]:
            self._notice.update(has_a_place)
            check_interrupt()
        return ray.get(calls)


@contextmanager
def _one_gpu(plan: Plan, whole: Allocation, console: Console) -> Iterator[_Gpu]:
    group = placement_group([{"GPU": 1}])
    actor = ray.remote(Load).options(
        num_cpus=0,
        num_gpus=1 / _COUNTS[-1],
        scheduling_strategy=PlacementGroupSchedulingStrategy(group),
    )
    assets = ray.put(plan.assets)
    try:
        yield _Gpu(lambda: actor.remote(assets, whole.device), WaitNotice(whole, console))
    finally:
        remove_placement_group(group)  # which ends its actors
