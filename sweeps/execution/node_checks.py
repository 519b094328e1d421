"""Runs `doctor`'s checks on one node of each kind in a cluster."""

import time
from collections.abc import Iterator
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from blacksmith.common.storage.store import Store
from blacksmith.common.words import last_line
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.execution.nodes import Offer, live_nodes, name_of, possible_offers
from blacksmith.sweeps.interrupts import check_interrupt
from blacksmith.trainable.checkup.findings import Finding
from blacksmith.trainable.checkup.machine import check_node

_LONGEST_WAIT_SECONDS = 20 * 60  # a cloud takes minutes to start and set up a node
_NOTICE_SECONDS = 60


def check_nodes(
    device: str, store: Store | None, mark: str, console: Console
) -> Iterator[Finding | str]:
    """Check all kinds of node at once, and yield a heading and the findings for each."""
    # A new process, since CUDA reads once which GPUs it may use.
    check = ray.remote(max_calls=1, max_retries=0)(check_node)
    calls = {}
    for heading, options in _placements().items():
        is_granted_gpu = device == "auto" and options["num_gpus"]
        calls[heading] = check.options(**options).remote(
            "gpu" if is_granted_gpu else device, store, mark
        )
    if not calls:
        text = "no node can hold a run. Start a worker, or have the autoscaler start one"
        yield Finding("nodes", False, text)
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    for heading, call in calls.items():
        yield f"\n{heading}"
        yield from _findings_of(call, deadline, console)


def _placements() -> dict[str, dict[str, Any]]:
    """Return Ray's options that put a task on each kind of node, by a heading for that kind."""
    placements = {}
    seen = set()
    for node in live_nodes():
        offer = Offer.of(node["Resources"])
        kind = (str(offer), node["Labels"].get("ray.io/accelerator-type"))
        if offer.cpus and kind not in seen:
            seen.add(kind)
            placements[f"{name_of(node)}, {offer}:"] = {
                "num_cpus": min(1, offer.cpus),
                "num_gpus": min(1, offer.gpus),
                "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
            }
    live = {offer for offer, _ in seen}
    for offer in possible_offers() or []:
        if offer.cpus and str(offer) not in live:  # asking for all of it makes the autoscaler act
            options = {"num_cpus": offer.cpus, "num_gpus": offer.gpus}
            placements[f"A node that the autoscaler starts, {offer}:"] = options
    return placements


def _findings_of(call: Any, deadline: float, console: Console) -> list[Finding]:
    notice_due = time.monotonic() + _NOTICE_SECONDS
    while not ray.wait([call], timeout=0.5)[0]:
        check_interrupt()
        if time.monotonic() > deadline:
            ray.cancel(call, force=True)
            text = (
                "it gave no answer in time. See `ray status` for why it is busy or does not start"
            )
            return [Finding("node", False, text)]
        if time.monotonic() > notice_due:
            notice_due += _NOTICE_SECONDS
            console.say("waiting for that node to start, to be free, or to end its checks")
    try:
        return ray.get(call)
    except ray.exceptions.RayError as error:
        cause = last_line(error).rstrip(".")
        text = f"{cause}. Give that node the packages and versions that the driver has"
        return [Finding("node", False, text)]
