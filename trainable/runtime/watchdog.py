"""Ends a worker that has stopped making progress, so that its work is tried again."""

import faulthandler
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LONGEST_POLL_SECONDS = 10.0
_GRACE_SECONDS = 60.0  # for the watching thread to say why, before the process ends in any case
_last_progress = time.monotonic()


def note_progress() -> None:
    """Call after each batch or pass."""
    global _last_progress
    _last_progress = time.monotonic()


@contextmanager
def ended_if_stalled(minutes: float, report: Callable[[str], None]) -> Iterator[None]:
    """Exit the process if the body notes no progress for so long. `report` first gets the cause."""
    limit = 60 * minutes
    watched = threading.get_ident()
    has_ended = threading.Event()

    def watch() -> None:
        while True:
            # This timer needs no interpreter, so it also ends a call that never gives up the GIL.
            faulthandler.dump_traceback_later(limit + _GRACE_SECONDS, exit=True, file=2)
            if has_ended.wait(min(limit / 4, _LONGEST_POLL_SECONDS)):
                faulthandler.cancel_dump_traceback_later()
                return
            if time.monotonic() - _last_progress > limit:
                break
        stack = "".join(traceback.format_stack(sys._current_frames()[watched]))
        try:
            report(f"{stack}It made no progress for {minutes:g} minutes (resources.stall_minutes).")
        finally:
            os._exit(1)

    note_progress()
    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
