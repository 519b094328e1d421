"""What each run gets of a Ray cluster, checked before any training."""

import time
from dataclasses import dataclass

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from blacksmith.common.errors import InputError
from blacksmith.common.storage.launch import Launch
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.execution import nodes
from blacksmith.sweeps.sweep_file.schema import Resources

_MOST_SLOTS = 256  # runs at once, on a cluster that may grow without limit
_MOST_WAITING = 16  # runs that ask for a place at once, where the cluster's limits are unknown
_CHECK_SECONDS = 120
_FIRST_NOTICE_SECONDS = 10
_NOTICE_SECONDS = 120


@dataclass(frozen=True)
class Allocation:
    """What each run gets of the cluster."""

    cpu: float
    gpu: float
    device: str
    slots: int  # runs at once, when the cluster has grown as far as it may
    stall_minutes: float
    is_full_at_slots: bool = True  # whether the cluster itself has no room for another run

    def __str__(self) -> str:
        return f"cpu {self.cpu:g} and gpu {self.gpu:g}"

    @property
    def most_waiting(self) -> int:
        """How many workers may be asked for and not yet be there."""
        return self.slots if self.is_full_at_slots else min(self.slots, _MOST_WAITING)


def allocate(resources: Resources, parallel: int | None = None) -> Allocation:
    """Settle what a run gets, and refuse resources that no node could ever offer."""
    possible = nodes.possible_offers()
    gpu = resources.stated_gpu
    if gpu is None:
        gpu = float(any(offer.gpus for offer in possible or nodes.live_offers()))
    fitting = None
    if possible is not None:
        fitting = sum(o.most_nodes * o.runs_on_each(resources.cpu, gpu) for o in possible)
        if not fitting:
            raise InputError(
                f"resources: no node could ever hold a run of cpu {resources.cpu:g} and gpu "
                f"{gpu:g}. The nodes have {nodes.described(possible)}"
            )
    slots = min(fitting or _MOST_SLOTS, parallel or _MOST_SLOTS)
    device = "gpu" if gpu else "cpu"  # or runs would share the first GPU of a node that has some
    return Allocation(resources.cpu, gpu, device, slots, resources.stall_minutes, slots == fitting)


def guessed_gpu_warning(resources: Resources, allocation: Allocation) -> str | None:
    """Return a warning if the cluster may have GPU workers that are only not up yet."""
    if resources.stated_gpu is None and not allocation.gpu and nodes.possible_offers() is None:
        return (
            "no live node has a GPU, so the runs ask for none. If the cluster can start GPU "
            "workers, add resources.gpu=1. If not, resources.gpu=0 ends this warning"
        )
    return None


def check_workers(launch: Launch, allocation: Allocation) -> None:
    """Check that each node that could train imports this package and sees the launch's file."""
    look = ray.remote(num_cpus=0, max_retries=0)(Launch.check)
    checks = {}
    for node in nodes.live_nodes():
        if nodes.Offer.of(node["Resources"]).runs_on_each(allocation.cpu, allocation.gpu):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            checks[nodes.name_of(node)] = look.options(scheduling_strategy=there).remote(launch)
    for name, check in checks.items():
        try:
            ray.get(check, timeout=_CHECK_SECONDS)
        except ray.exceptions.RayTaskError as error:
            raise InputError(
                f"the worker {name} cannot use the sweep's storage: {error.cause}. Give --out a "
                "shared folder, or a bucket that every node has credentials for"
            ) from None
        except ray.exceptions.RayError:
            continue  # the node has just gone, or is busy; a run that meets a fault will say so


class WaitNotice:
    """Says what a launch waits for, while none of its work has a place."""

    def __init__(self, allocation: Allocation, console: Console) -> None:
        self._allocation = allocation
        self._console = console
        self._due = time.monotonic() + _FIRST_NOTICE_SECONDS
        self._has_looked = False

    def update(self, has_a_place: bool) -> None:
        now = time.monotonic()
        if has_a_place:
            self._due = now + _FIRST_NOTICE_SECONDS
            self._has_looked = False
        if now < self._due:
            return
        allocation = self._allocation
        offers = nodes.live_offers()
        if not any(offer.runs_on_each(allocation.cpu, allocation.gpu) for offer in offers):
            self._console.say(
                f"waiting for a node that can hold a run of {allocation}. The live nodes have "
                f"{nodes.described(offers)}. If the cluster cannot start one, change `resources`"
            )
        elif self._has_looked:
            self._console.say(f"waiting for a free place for a run of {allocation}")
        else:  # a worker takes some seconds to start
            self._has_looked = True
            self._due = now + 3 * _FIRST_NOTICE_SECONDS
            return
        self._due = now + _NOTICE_SECONDS
