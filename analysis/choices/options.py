"""What a user may choose about a table or a figure, by flags or in a spec file."""

import os
import re
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from blacksmith.common.errors import InputError, unknown
from blacksmith.common.yaml_text import load_yaml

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
Words = str | Sequence[str] | None  # a text has commas between them
Label = str | float


class Keywords(TypedDict, total=False):
    """The keys of Options, with the types in which a program may give them."""

    spec: str | os.PathLike[str] | None
    rows: Words
    columns: Words
    metrics: Words
    layout: str | None
    pool: Words
    unit: str | None
    ddof: int | None
    ci: bool | None
    confidence: float | None
    baseline: Label | None
    compare: str | os.PathLike[str] | None
    only: Mapping[str, Label | Sequence[Label]] | None
    order: Mapping[str, Label | Sequence[Label]] | None
    names: Mapping[str, str] | None
    paper_names: bool | None
    hide: Words
    digits: int | Mapping[str, int] | None
    caption: str | None
    label: str | None
    latex: Mapping[str, str] | None
    x: str | None
    y: Words
    width: float | None
    scale: Literal["linear", "log"] | None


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
        """Lay the options that are given, and are not None, over those of a spec file."""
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
        content = load_yaml(file.read_bytes(), file) or {}
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    if not isinstance(content, dict):
        raise InputError(f"{file}: expected a mapping with keys such as rows, metrics and caption")
    if isinstance(content.get("compare"), str) and (file.parent / content["compare"]).is_file():
        content["compare"] = file.parent / content["compare"]
    return content
