"""A search's candidates as tables."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd

from blacksmith.analysis.reading.columns import label
from blacksmith.analysis.tables.formats import as_csv, as_kind
from blacksmith.analysis.tables.grid import MISSING, TableCell
from blacksmith.analysis.tables.layout import Table
from blacksmith.common.facts import Advice, Candidate

_ROWS_ON_A_PAGE = 40  # LaTeX cannot break a table


def candidate_tables(advice: Advice, digits: int, most_rows: int | None = None) -> list[Table]:
    """Return the candidates in the order in which they were tried, in parts of `most_rows`."""
    keys = list(dict.fromkeys(key for one in advice.candidates for key in one.values))
    header = ["#", *(key.removeprefix("method.") for key in keys)]
    header += ["score", "rank", "seeds", "endings"]
    body = [_row(candidate, keys, digits) for candidate in advice.candidates]
    caption = (
        f"The candidates of the search in {advice.place}. The score is the mean "
        f"{advice.scored_by} over the seeds that have one. The rank is by a model of all runs."
    )
    size = most_rows or max(1, len(body))
    return [
        Table(
            caption + (" Continued." if start else ""),
            [header],
            body[start : start + size],
            label_count=1,
            breaks=set(),
            notes=[],
        )
        for start in range(0, len(body), size)
    ]


def candidates_as(searches: Sequence[Advice], kind: str, digits: int) -> str:
    """Write the candidates of all searches in one of the formats of text."""
    if kind == "csv":
        return as_csv(pd.DataFrame(list(_records(searches))).convert_dtypes(), last_name="endings")
    most_rows = _ROWS_ON_A_PAGE if kind == "latex" else None
    tables = (table for one in searches for table in candidate_tables(one, digits, most_rows))
    return "\n".join(as_kind(table, kind) for table in tables)


def _records(searches: Sequence[Advice]) -> Iterator[dict[str, object]]:
    keys = dict.fromkeys(k for advice in searches for one in advice.candidates for k in one.values)
    for advice in searches:
        for one in advice.candidates:
            yield {
                "search": advice.place,
                "candidate": one.number,
                **(keys | one.values),
                "seeds": " ".join(map(str, one.outcomes)),
                "endings": " ".join(one.outcomes.values()),
                "rank": one.rank,
                "score": one.score,
            }


def _row(candidate: Candidate, keys: list[str], digits: int) -> list[TableCell]:
    endings = Counter(candidate.outcomes.values())
    texts = [
        f"{candidate.number}{' (defaults)' if candidate.is_default else ''}",
        *(_value(key, candidate.values.get(key)) for key in keys),
        MISSING if candidate.score is None else f"{candidate.score:.{digits}f}",
        str(candidate.rank or MISSING),
        " ".join(map(str, candidate.outcomes)) or MISSING,
        ", ".join(f"{count} {ending}" for ending, count in endings.items()) or candidate.state,
    ]
    return [TableCell(text) for text in texts]


def _value(key: str, value: object) -> str:
    if isinstance(value, float) and key != "epsilon":
        return f"{value:.4g}"
    return MISSING if value is None else label(key, value)
