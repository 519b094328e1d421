"""Launch ids, which keep the workers of an earlier launch from writing after a later one starts."""

import secrets
import socket
import time
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel, Field

from blacksmith.common.errors import Damaged, Superseded
from blacksmith.common.storage.origin import Origin
from blacksmith.common.storage.store import Store

LAUNCH_FILE = "launch.json"


class Heartbeat(BaseModel):
    """What a launch last said of itself."""

    id: str = Field(pattern=r"^\d+x\w+$")
    host: str
    time: float
    ended: bool
    seconds_left: float | None = None  # of training, once the pace of some run is known


def last_heartbeat(store: Store) -> Heartbeat | None:
    """Return what the last launch said, if any. A damaged file holds no result, and is ignored."""
    try:
        return store.read_as(LAUNCH_FILE, Heartbeat.model_validate_json)
    except Damaged:
        return None


@dataclass
class Launch:
    """One start of a driver on a folder."""

    store: Store
    id: str  # ids of one folder sort in the order of their launches
    seconds_left: float | None = None  # as the driver last estimated it
    origin: Origin | None = None  # which its runs record, if it trains any

    @classmethod
    def begin(cls, store: Store) -> Self:
        earlier = last_heartbeat(store)
        number = int(earlier.id.partition("x")[0]) + 1 if earlier else 1
        launch = cls(store, f"{number:05d}x{secrets.token_hex(3)}")
        launch.announce()
        return launch

    def announce(self, *, ended: bool = False) -> None:
        """Say that this launch is alive now, or that it has ended."""
        beat = Heartbeat(
            id=self.id,
            host=socket.gethostname(),
            time=time.time(),
            ended=ended,
            seconds_left=self.seconds_left,
        )
        self.store.write_json(LAUNCH_FILE, beat.model_dump())

    def check_writable(self) -> None:
        """Raise StorageError unless this launch still holds the folder, and can write in it."""
        self.check()
        self.announce()

    def check(self) -> None:
        """Raise Superseded unless the folder still belongs to this launch."""
        current = last_heartbeat(self.store)
        if current is None and not self.store.exists(LAUNCH_FILE):
            # Such as on a node that the autoscaler has only just added.
            raise Superseded(
                f"{socket.gethostname()} cannot see {self.store}. It was moved, or is not a folder "
                "that every node mounts"
            )
        if current is not None and current.id != self.id:
            raise Superseded(f"another launch has taken {self.store}, or this is a copy of it")
