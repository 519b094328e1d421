"""Ctrl-C and SIGTERM as one exception, which no library can swallow for good."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_received: list[int] = []


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, with the exit code that the shell expects of it."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.exit_code = 128 + number


def check_interrupt() -> None:
    """Raise Interrupted if a signal has come, even if a library caught it the first time."""
    if _received:
        raise Interrupted(_received[0])


@contextmanager
def handlers_kept() -> Iterator[None]:
    """Put back the handlers that the body replaces."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in _SIGNALS if is_main}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def interruptible() -> Iterator[None]:
    """Make Ctrl-C and SIGTERM raise Interrupted within the block."""

    def receive(number: int, _: object) -> None:
        _received.append(number)
        check_interrupt()

    try:
        with handlers_kept():
            for number in _SIGNALS:
                signal.signal(number, receive)
            yield
    finally:
        try:
            check_interrupt()  # whatever a library has turned it into
        finally:
            _received.clear()
