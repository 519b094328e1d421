"""What a user may choose about a table or a figure, by flags or in a spec file."""

import os
import re
import reprlib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from ruamel.yaml import YAML, YAMLError

from .errors import InputError, unknown

LAYOUTS = ("blacksmith", "fastat")
MOST_SPEC_BYTES = 2**16


def _listed(given: Any) -> Any:
    if isinstance(given, str):
        return [word.strip() for word in given.split(",") if word.strip()]
    return [] if given is None else given


def _as_text(given: Any) -> Any:
    return str(given) if isinstance(given, int | float) else given


Text = Annotated[str, BeforeValidator(_as_text)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Values = Annotated[
    list[Text], BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
]
Digits = Annotated[int, Field(ge=0, le=6)]


class Options(BaseModel):
    """The flags of `blacksmith report` and `blacksmith plot`, which are also a spec's keys."""

    model_config = ConfigDict(frozen=True)

    format: str = "terminal"
    rows: Names = []
    columns: Names = []  # "metric" stands for the metrics, here or in `rows`
    metrics: Names = []
    layout: str | None = None
    pool: Names = []  # settings to average over, as if they were seeds
    unit: str | None = None  # percent or fraction, for a file whose accuracies could be either
    ddof: int = 1
    ci: bool = False
    confidence: float = 0.95
    baseline: Text | None = None  # a label such as fgsm_at, or column=label
    compare: Annotated[str, BeforeValidator(os.fspath)] | None = None  # a paper's name, or a file
    only: dict[str, Values] = {}  # by setting, the values that are shown, in this order
    order: dict[str, Values] = {}  # by setting, the values that come first
    names: dict[Text, Text] = {}  # by a column's name, a value, or column=value
    paper_names: bool | None = None  # by default in LaTeX and in figures
    hide: Names = []  # settings, and n, collapsed, marks or notes
    digits: Digits | dict[str, Digits] | None = None  # for every metric, or by metric
    caption: Text | None = None
    label: str | None = None  # for references in LaTeX
    latex: dict[Text, str] = {}  # LaTeX to set in place of a whole cell's text, or of the caption
    x: str = "epoch"  # of a figure
    y: Names = []
    width: Annotated[float, Field(ge=2, le=20)] = 3.25  # inches; a column of most two-column papers
    scale: Literal["linear", "log"] | None = None  # of a figure's x axis

    @classmethod
    def of(cls, spec: str | os.PathLike[str] | None = None, **given: Any) -> Self:
        """`given` outranks the spec file. None stands for an option that was not given."""
        stated = {} if spec is None else _read_spec(Path(spec).expanduser())
        stated |= {key: value for key, value in given.items() if value is not None}
        for key in stated.keys() - cls.model_fields.keys():
            raise unknown("option", str(key), cls.model_fields)
        try:
            options = cls.model_validate(stated)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(
                f"{problem['loc'][0]} = {reprlib.repr(problem['input'])}: {problem['msg'].lower()}"
            ) from None
        options._check()
        return options

    def _check(self) -> None:
        if self.layout not in (None, *LAYOUTS):
            raise unknown("layout", self.layout, LAYOUTS)
        if self.ddof not in (0, 1):
            raise InputError(f"ddof = {self.ddof}: expected 1 (sample) or 0 (population)")
        if not 0 < self.confidence < 1:
            raise InputError(f"confidence = {self.confidence:g}: expected a share such as 0.95")
        for name in set(self.rows) & set(self.columns):
            raise InputError(f"'{name}' is in both the rows and the columns")
        if self.label is not None and not re.fullmatch(r"[\w:.-]+", self.label, re.ASCII):
            raise InputError(f"label = {self.label!r}: use only letters, digits and : . - _")


def _read_spec(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > MOST_SPEC_BYTES:
            raise InputError(f"{file} is larger than the limit of {MOST_SPEC_BYTES // 1024} KiB")
        content = YAML(typ="safe", pure=True).load(file.read_bytes()) or {}
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except InputError:
        raise
    except (YAMLError, RecursionError, ValueError) as error:  # the last for a very long number
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise InputError(
            f"{file}{place}: is not valid YAML: {getattr(error, 'problem', error)}"
        ) from None
    if not isinstance(content, dict):
        raise InputError(f"{file}: expected a mapping with keys such as rows, metrics and caption")
    if isinstance(content.get("compare"), str) and (file.parent / content["compare"]).is_file():
        content["compare"] = file.parent / content["compare"]
    return content
