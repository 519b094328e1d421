"""What a Ray cluster can offer a sweep, checked before any training."""

import math
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeps.execution import ray_private
from sweeps.sweep_file.schema import Resources
from trainable.errors import InputError
from trainable.storage.launch import Launch

_MOST_SLOTS = 256  # runs at once, on a cluster that may grow without limit
_CHECK_SECONDS = 120


@dataclass(frozen=True)
class Allocation:
    """What each run gets of the cluster."""

    cpu: float
    gpu: float
    device: str
    slots: int  # runs that fit at once, when the cluster has grown as far as it may
    stall_minutes: float


def allocate(resources: Resources) -> Allocation:
    """Settle what a run gets, and refuse resources that no node could offer."""
    offers = _offers()
    gpu = resources.gpu
    if gpu is None:
        gpu = float(any(offer.get("GPU") for offer, _ in offers))
    slots = sum(count * _fitting(offer, resources.cpu, gpu) for offer, count in offers)
    if not slots:
        kinds = sorted(
            {f"{o.get('CPU', 0):g} CPUs with {o.get('GPU', 0):g} GPUs" for o, _ in offers}
        )
        raise InputError(
            f"resources: no node could ever hold a run of cpu {resources.cpu:g} and gpu {gpu:g}. "
            f"The nodes have {', or '.join(kinds)}"
        )
    # Ray does not count Apple's GPU, so only a stated 0 keeps a run off it.
    device = "cpu" if resources.gpu == 0 else "auto"
    return Allocation(resources.cpu, gpu, device, min(slots, _MOST_SLOTS), resources.stall_minutes)


def check_workers(launch: Launch, allocation: Allocation) -> None:
    """Each node that could train must import the trainer and see this launch's own file."""
    look = ray.remote(num_cpus=0, max_retries=0)(Launch.check)
    checks = {}
    for node in ray.nodes():
        if node["Alive"] and _fitting(node["Resources"], allocation.cpu, allocation.gpu):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            name = f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})"
            checks[name] = look.options(scheduling_strategy=there).remote(launch)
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


def _offers() -> list[tuple[dict[str, Any], int]]:
    """Each kind of node, with how many there may be."""
    present = [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    possible = []
    for group in ray_private.autoscaler_node_groups():
        count = _MOST_SLOTS if group.max_count < 0 else group.max_count
        possible.append((dict(group.resources), count))
    return possible or present


def _fitting(offer: dict[str, Any], cpu: float, gpu: float) -> int:
    by_cpu = math.floor(offer.get("CPU", 0) / cpu + 1e-9)
    if not gpu:
        return by_cpu
    per_gpu = math.floor(1 / gpu + 1e-9)
    return min(by_cpu, int(offer.get("GPU", 0)) * per_gpu)
