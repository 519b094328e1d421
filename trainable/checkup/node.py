"""What `doctor` runs on a node of a cluster."""

import socket
from functools import partial

from trainable.checkup.findings import CheckFailed, Finding, finding
from trainable.checkup.machine import check_machine
from trainable.storage.store import Store

_ADVICE = "Give --out a folder that every node mounts, or a bucket that they have credentials for"


def check_node(device: str, store: Store | None, mark: str) -> list[Finding]:
    """`mark` is a file that the driver has put into the store, unless it could not."""
    findings = list(check_machine(device))
    if store is not None:
        findings.append(finding("storage", partial(_check_shared, store, mark), _ADVICE))
    return findings


def _check_shared(store: Store, mark: str) -> str:
    if not store.exists(mark):
        raise CheckFailed(f"{socket.gethostname()} does not see the driver's file in {store}")
    store.write(mark, store.read(mark))
    return f"sees the driver's file in {store}, and can write there"
