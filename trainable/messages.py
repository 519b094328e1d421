"""What a driver asks of a worker, and how a worker says that it gave up.

Tune carries both as flat dictionaries: a trial's config, and its last result.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from blacksmith.common.errors import InputError
from blacksmith.common.storage.record import Cause, Row
from blacksmith.common.words import redacted


class RunOrder(NamedTuple):
    """A run's settings, and what is to be done beside training it."""

    settings: dict[str, Any]
    run_id: str | None = None  # in a sweep, whose workers lack the files that an id covers
    evaluate: Any = None  # the attacks to test it with at its end; None for no test
    score: str = "pgd"  # with "cascade", a finished run is scored on its validation images
    stop_epochs: list[int] | None = None  # the counts after which it may be stopped; None for all
    eager_because: str | None = None  # why it may not use graphs, after a try that went wrong

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        settings = dict(config)
        order = cls(
            settings, **{key: settings.pop(key) for key in cls._fields[1:] if key in config}
        )
        if order.score not in ("pgd", "cascade"):
            raise InputError(f"score = {order.score!r}: expected cascade or pgd")
        return order

    def as_config(self) -> dict[str, Any]:
        asked = {key: getattr(self, key) for key in self._fields[1:]}
        return self.settings | {key: value for key, value in asked.items() if value is not None}


class RunEnding(NamedTuple):
    """Why a worker could not go on with a run."""

    cause: Cause
    error: str

    @classmethod
    def of(cls, result: Row) -> Self | None:
        return cls(Cause(result["cause"]), result["error"]) if "cause" in result else None

    def as_result(self) -> Row:
        outcome = "failed" if self.cause == Cause.ERROR else "unfinished"
        return {"cause": self.cause.value, "error": redacted(self.error), "outcome": outcome}
