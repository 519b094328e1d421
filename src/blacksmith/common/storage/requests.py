"""What users ask of a sweep while it runs. Each request is a file, so a bucket can carry it."""

import json
import secrets
import time
from typing import Any

from blacksmith.common.storage.store import Store


class Requests:
    """The folder `requests` of a sweep, as it was when this object was made."""

    def __init__(self, sweep: Store) -> None:
        self._store = sweep / "requests"
        self._names = set(self._store.names())

    def pause(self, launch_id: str) -> None:
        self._store.write(f"pause-{launch_id}", b"")

    def cancel_run(self, run_id: str) -> None:
        self._store.write(f"cancel-{run_id}", b"")

    def cancel_candidate(self, search: str, number: int) -> None:
        self._store.write(f"cancel-{search}-{number}", b"")

    def add_guess(self, values: dict[str, Any]) -> None:
        self._store.write_json(f"try-{time.time_ns()}-{secrets.token_hex(2)}.json", values)

    def is_paused(self, launch_id: str) -> bool:
        return f"pause-{launch_id}" in self._names

    def is_cancelled(self, run_id: str) -> bool:
        return f"cancel-{run_id}" in self._names

    def cancelled_candidates(self, search: str) -> set[int]:
        ends = (name.removeprefix(f"cancel-{search}-") for name in self._names)
        return {int(end) for end in ends if end.isdecimal()}

    def guess_files(self) -> list[str]:
        """Return the files of the user's guesses, the oldest first."""
        return sorted(n for n in self._names if n.startswith("try-") and n.endswith(".json"))

    def guess_in(self, file: str) -> dict[str, Any]:
        return self._store.read_as(file, lambda content: dict(json.loads(content))) or {}
