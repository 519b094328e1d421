"""What a Ray cluster can offer a sweep, checked before any training."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeps.spec.schema import Resources
from trainable.assets import Assets
from trainable.errors import InputError
from trainable.storage.launch import Launch

_MOST_SLOTS = 256  # runs at once, on a cluster that may grow without limit
_CHECK_SECONDS = 120


@dataclass(frozen=True)
class Allocation:
    cpu: float
    gpu: float
    device: str
    slots: int  # runs that fit at once, when the cluster has grown as far as it may
    stall_minutes: float


def allocate(resources: Resources) -> Allocation:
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
    checks = {
        node["NodeManagerAddress"] + f" ({node['NodeID'][:8]})": look.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(launch)
        for node in ray.nodes()
        if node["Alive"] and _fitting(node["Resources"], allocation.cpu, allocation.gpu)
    }
    for node, check in checks.items():
        try:
            ray.get(check, timeout=_CHECK_SECONDS)
        except ray.exceptions.RayTaskError as error:
            raise InputError(
                f"the worker {node} cannot use the sweep's storage: {error.cause}. Give --out a "
                "shared folder, or a bucket that every node has credentials for"
            ) from None
        except ray.exceptions.RayError:
            continue  # the node has just gone, or is busy; a run that meets a fault will say so


def make_shippable(assets: Assets) -> None:
    """A method from the user's own program goes by value, since workers cannot import it."""
    for module in assets.program_modules:
        if module != "__main__" and module in sys.modules:
            ray.cloudpickle.register_pickle_by_value(sys.modules[module])


def _offers() -> list[tuple[dict[str, Any], int]]:
    """Each kind of node, with how many there may be."""
    present = [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    autoscaler = ray._private.state.state.get_cluster_config()
    possible = [
        (dict(group.resources), _MOST_SLOTS if group.max_count < 0 else group.max_count)
        for group in (autoscaler.node_group_configs if autoscaler else ())
    ]
    return possible or present


def _fitting(offer: dict[str, Any], cpu: float, gpu: float) -> int:
    by_cpu = math.floor(offer.get("CPU", 0) / cpu + 1e-9)
    return min(by_cpu, int(offer.get("GPU", 0)) * math.floor(1 / gpu + 1e-9)) if gpu else by_cpu
