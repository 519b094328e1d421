"""Every private name of Ray's that we touch. A test fails if a release of Ray moves one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import ray
from ray._private import node, ray_constants, utils, worker
from ray._raylet import AuthenticationTokenLoader

from trainable.redaction import redacted


def loopback_only() -> AbstractContextManager[None]:
    """Keeps new nodes on loopback, also if Ray was imported before its environment was set."""
    return _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False)


def no_dashboard() -> AbstractContextManager[None]:
    """The dashboard's process asks cloud metadata addresses, and Ray has no switch for that."""
    return _replaced(node.Node, "start_api_server", lambda *_, **__: None)


def command_line_redacted() -> AbstractContextManager[None]:
    """Ray keeps a driver's command line, and shows it to all who use the cluster."""
    line = redacted(utils.get_entrypoint_name())
    return _replaced(utils, "get_entrypoint_name", lambda: line)


def forget_token() -> None:
    """Ray keeps the first token that a process has used, which no other cluster accepts."""
    AuthenticationTokenLoader.instance().reset_cache()


def was_started_here() -> bool:
    """Whether this process has started the Ray that it uses, which then never gets more nodes."""
    return worker._global_node is not None and worker._global_node.is_head()


def counted_cpus() -> int:
    """The CPUs that Ray would offer. It heeds a container's limit, and not a process's CPU set."""
    return utils.get_num_cpus()


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    if not hasattr(owner, name):
        raise RuntimeError(
            f"Ray {ray.__version__} has no {owner.__name__}.{name}. Install the release of Ray "
            "that blacksmith-sweeps requires"
        )
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
