"""Launch ids, which keep the workers of an earlier launch from writing after a later one starts."""

import secrets
import socket
import time
from dataclasses import dataclass
from typing import Self

from trainable.errors import Superseded
from trainable.storage.store import Store

LAUNCH_FILE = "launch.json"


@dataclass(frozen=True)
class Launch:
    store: Store
    id: str  # ids of one folder sort in the order of their launches

    @classmethod
    def begin(cls, store: Store) -> Self:
        earlier = store.read_json(LAUNCH_FILE)
        number = int(earlier["id"].partition("x")[0]) + 1 if earlier else 1
        launch = cls(store, f"{number:05d}x{secrets.token_hex(3)}")
        launch.announce()
        return launch

    def announce(self, *, ended: bool = False) -> None:
        """Say that this launch is alive now, or that it has ended."""
        beat = {"id": self.id, "host": socket.gethostname(), "time": time.time(), "ended": ended}
        self.store.write_json(LAUNCH_FILE, beat)

    def check(self) -> None:
        current = self.store.read_json(LAUNCH_FILE)
        if current is None:  # such as on a node that the autoscaler has only just added
            raise Superseded(
                f"{socket.gethostname()} cannot see {self.store}. It was moved, or is not a folder "
                "that every node mounts"
            )
        if current["id"] != self.id:
            raise Superseded(f"another launch has taken {self.store}, or this is a copy of it")
