"""The nodes that a Ray cluster has, and those that it may get."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import ray

from blacksmith.common.yaml_text import load_yaml
from blacksmith.sweeps.execution import ray_private

AUTOSCALER_FILE = "~/ray_bootstrap_config.yaml"  # where `ray up` leaves it on the head


class Offer(NamedTuple):
    """A kind of node, and how many there may be."""

    cpus: float
    gpus: float
    most_nodes: int = 1

    def __str__(self) -> str:
        return f"{self.cpus:g} CPUs with {self.gpus:g} GPUs"

    @classmethod
    def of(cls, resources: Mapping[str, Any], most_nodes: int = 1) -> "Offer":
        return cls(resources.get("CPU", 0), resources.get("GPU", 0), most_nodes)

    def runs_on_each(self, cpu: float, gpu: float) -> int:
        """Return how many runs with these shares fit on one such node."""
        by_cpu = math.floor(self.cpus / cpu + 1e-9)
        if not gpu:
            return by_cpu
        return min(by_cpu, int(self.gpus) * math.floor(1 / gpu + 1e-9))


def live_nodes() -> list[dict[str, Any]]:
    """Return the live nodes, as `ray.nodes` describes them."""
    return [node for node in ray.nodes() if node["Alive"]]


def name_of(node: Mapping[str, Any]) -> str:
    """Return a node's address, and enough of its id to tell apart the nodes of one machine."""
    return f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})"


def live_offers() -> list[Offer]:
    """Return what each live node offers."""
    return [Offer.of(node["Resources"]) for node in live_nodes()]


def possible_offers() -> list[Offer] | None:
    """Return all nodes that the cluster can ever have, or None where Ray does not say."""
    if ray_private.was_started_here():
        return live_offers()
    file = Path(AUTOSCALER_FILE).expanduser()
    if not file.is_file():
        return None
    config = load_yaml(file.read_text("utf-8"), str(file))
    offers = []
    for name, kind in config.get("available_node_types", {}).items():
        if "CPU" not in kind.get("resources", {}):  # it is counted only once such a node is up
            return None
        workers = min(kind.get("max_workers", config["max_workers"]), config["max_workers"])
        heads = int(name == config["head_node_type"])
        offers.append(Offer.of(kind["resources"], heads + workers))
    return [offer for offer in offers if offer.most_nodes] or None


def described(offers: Iterable[Offer]) -> str:
    """Name the distinct kinds of node among these."""
    return ", or ".join(sorted(set(map(str, offers))))
