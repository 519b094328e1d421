"""What a user may choose about a table."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import InputError, unknown

LAYOUTS = ("blacksmith", "fastat")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of `blacksmith report`, checked."""

    rows: Sequence[str] = ()
    columns: Sequence[str] = ()  # "metric" stands for the metrics, here or in `rows`
    metrics: Sequence[str] = ()
    layout: str | None = None
    pool: Sequence[str] = ()  # settings to average over, as if they were seeds
    ddof: int = 1
    ci: bool = False
    confidence: float = 0.95
    baseline: str | None = None  # a label such as fgsm_at, or column=label
    compare: str | None = None  # "blacksmith", "fastat", or a file of published means

    def __post_init__(self) -> None:
        for name in ("rows", "columns", "metrics", "pool"):
            if isinstance(given := getattr(self, name), str):
                object.__setattr__(self, name, [w.strip() for w in given.split(",") if w.strip()])
        if self.layout not in (None, *LAYOUTS):
            raise unknown("layout", self.layout, LAYOUTS)
        if self.ddof not in (0, 1):
            raise InputError(f"ddof = {self.ddof}: expected 1 (sample) or 0 (population)")
        if not 0 < self.confidence < 1:
            raise InputError(f"confidence = {self.confidence:g}: expected a share such as 0.95")
        for name in set(self.rows) & set(self.columns):
            raise InputError(f"'{name}' is in both the rows and the columns")
