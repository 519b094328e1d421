"""What ASHA decided for each run, and under which rule.

A decision depends on the order in which runs arrived. It is kept outside the run's folder, so that
a run that must be trained again meets the same one, and the sweep ends with the same table.
"""

from typing import Any

from pydantic import BaseModel

from trainable.errors import Damaged
from trainable.storage.seals import sealed, unsealed
from trainable.storage.store import Store


class Decision(BaseModel):
    """Where ASHA stopped one run."""

    rule: dict[str, Any]  # ASHA's settings and the objective
    stopped_after: int | None  # epochs; None for a run that passed every rung that it met


class Decisions:
    """The folder `asha` of a sweep."""

    def __init__(self, sweep: Store) -> None:
        self._store = sweep / "asha"

    def of(self, run_id: str, rule: dict[str, Any]) -> Decision | None:
        """None where the run has not been judged under this rule."""
        try:
            decision = self._store.read_as(f"{run_id}.json", _parse)
        except Damaged:
            return None  # replaying the rungs gives it again
        return decision if decision is not None and decision.rule == rule else None

    def save(self, run_id: str, decision: Decision) -> None:
        self._store.write(f"{run_id}.json", sealed(decision.model_dump_json()))


def _parse(content: bytes) -> Decision:
    return Decision.model_validate(unsealed(content))
