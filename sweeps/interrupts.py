"""Ctrl-C and SIGTERM as one exception, which no library can swallow for good.

During training, SIGTERM is a notice of pre-emption, and the epochs get some time to end.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_received: list[int] = []
_on_notice: list[Callable[[], None]] = []  # takes SIGTERM, while there is one
NOTICE_MINUTES = 2.0  # as much as AWS gives a spot instance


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
def sigterm_as_notice(minutes: float) -> Iterator[Callable[[], bool]]:
    """Put SIGTERM off until the block ends, for at most so long. The block can ask if it came.

    A repeated SIGTERM changes nothing, since `timeout` and Slurm can send one notice twice.
    """

    def begin() -> None:
        if not has_come():
            timer.start()

    def has_come() -> bool:
        return timer.ident is not None

    def run_out() -> None:
        _on_notice.clear()
        os.kill(os.getpid(), signal.SIGTERM)

    timer = threading.Timer(60 * minutes, run_out)
    _on_notice.append(begin)
    try:
        yield has_come
    finally:
        _on_notice.clear()
        timer.cancel()
        if has_come():
            _received.append(signal.SIGTERM)
    check_interrupt()


@contextmanager
def children_spared_sigterm() -> Iterator[None]:
    """Block SIGTERM in the processes that the body starts. Slurm sends its notice to them all."""
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


@contextmanager
def interruptible() -> Iterator[None]:
    """Make Ctrl-C and SIGTERM raise Interrupted within the block."""

    def receive(number: int, _: object) -> None:
        if number == signal.SIGTERM and _on_notice:
            _on_notice[0]()
        else:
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
