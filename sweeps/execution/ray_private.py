"""Every private name of Ray's that we touch. A test fails if a release of Ray moves one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import ray
from ray._private import node, ray_constants, utils, worker
from ray._raylet import AuthenticationTokenLoader

from blacksmith.common.words import redacted


def loopback_only() -> AbstractContextManager[None]:
    """Keep new nodes on loopback, also if Ray was imported before its environment was set."""
    return _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False)


def no_dashboard() -> AbstractContextManager[None]:
    """Start no dashboard. It asks cloud metadata addresses, and Ray has no switch for that."""
    return _replaced(node.Node, "start_api_server", lambda *_, **__: None)


def command_line_redacted() -> AbstractContextManager[None]:
    """Take credentials out of the command line, which Ray shows to all who use the cluster."""
    line = redacted(utils.get_entrypoint_name())
    return _replaced(utils, "get_entrypoint_name", lambda: line)


def killed_without_sigterm() -> AbstractContextManager[None]:
    """End a node's processes at once. Ray would wait a second for each that blocks SIGTERM."""
    kill = node.Node.kill_all_processes

    def kill_at_once(self: node.Node, **options: Any) -> None:
        kill(self, **options | {"allow_graceful": False})

    return _replaced(node.Node, "kill_all_processes", kill_at_once)


def forget_token() -> None:
    """Make Ray drop the first token that this process used, which no other cluster accepts."""
    AuthenticationTokenLoader.instance().reset_cache()


def was_started_here() -> bool:
    """Return whether this process has started its Ray, which then never gets more nodes."""
    return worker._global_node is not None and worker._global_node.is_head()


def counted_cpus() -> int:
    """Return the CPUs that Ray would offer. It heeds a container's limit, but no CPU set."""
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
