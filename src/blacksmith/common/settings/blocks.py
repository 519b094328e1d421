"""What all settings are made of: strict blocks, numbers that may be fractions, named choices."""

import math
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from blacksmith.common.catalogue import NORMS, usual_norm
from blacksmith.common.errors import InputError, suggest
from blacksmith.common.settings.merging import canonical_name


def to_number(value: Any) -> float:
    """Read a finite number from a number or from text such as `8/255`."""
    top, slash, bottom = str(value).partition("/")
    try:
        number = float(top) / float(bottom) if slash else float(top)
    except (ValueError, ZeroDivisionError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError("expected a number such as 0.2, 5e-4 or 8/255")
    return number


def radius_text(radius: float, digits: int = 6) -> str:
    """Write a radius as people do: 8/255, or 0.2 where that is as exact."""
    levels = round(4 * 255 * radius) / 4
    if levels and round(radius, 3) != radius and math.isclose(levels, 255 * radius, abs_tol=1e-6):
        return f"{levels:g}/255"
    return f"{radius:.{digits}g}"


def too_large(radius: float) -> str:
    """Say why a radius that reaches every image is refused."""
    return f"pixels are in [0, 1], so this is too large. Did you mean {radius:g}/255?"


def _within_pixels(radius: float, info: ValidationInfo) -> float:
    # A block states its `norm` before its radius. The limit of other norms depends on the data.
    if radius >= 1 and info.data.get("norm") == "linf":
        raise ValueError(too_large(radius))
    return radius


def _known_norm(given: Any) -> str:
    if (norm := usual_norm(given)) not in NORMS:
        raise ValueError(f"is not one of the choices. {suggest(str(given), NORMS)}")
    return norm


def _refuse_truth_values(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a whole number")
    return value


Number = Annotated[float, BeforeValidator(to_number)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
BelowOne = Annotated[Number, Field(ge=0, lt=1)]
Radius = Annotated[Positive, AfterValidator(_within_pixels)]
Norm = Annotated[str, BeforeValidator(_known_norm)]
Whole = Annotated[int, BeforeValidator(_refuse_truth_values), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_refuse_truth_values), Field(ge=1)]
Seed = Annotated[Whole, Field(lt=2**32)]


def key_error(key: str, message: str) -> PydanticCustomError:
    """Return an error about one key of the block that is being validated."""
    return PydanticCustomError("key", "{message}", {"key": key, "message": message})


class Block(BaseModel):
    """A group of settings. Unknown keys are refused, and nothing changes after validation."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _offer_nearest_key(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for key in given:
            if key not in cls.model_fields:
                owner = f" of {given['name']}" if issubclass(cls, Named) and "name" in given else ""
                hint = suggest(str(key), cls.model_fields)
                raise key_error(str(key), f"there is no such setting{owner}. {hint}")
        return given


class Named(Block):
    """A block whose `name` decides which other keys it has."""

    name: str


def as_mapping(given: Any) -> dict[str, Any]:
    """Return a named block in its long form: a bare string stands for {name: ...}."""
    if isinstance(given, str):
        return {"name": given}
    if isinstance(given, Block):
        return given.model_dump()
    if isinstance(given, Mapping):
        return dict(given)
    raise ValueError("expected a name, or a mapping with a name")


def choose(given: Any, kinds: Mapping[str, type[Named]], default: str | None = None) -> Any:
    """Validate a named block as the kind that its name picks."""
    block = as_mapping(given)
    typed = block.get("name", default)
    if typed is None:
        raise key_error("name", f"is missing. {suggest('', kinds)}")
    by_canonical = {canonical_name(name): name for name in kinds}
    name = by_canonical.get(canonical_name(typed))
    if name is None:
        raise ValueError(f"there is no '{typed}'. {suggest(str(typed), kinds)}")
    return kinds[name].model_validate({**block, "name": name})


@contextmanager
def explained(*prefix: str) -> Iterator[None]:
    """Turn a failed validation into one message that gives each key, its value and the cause."""
    try:
        yield
    except ValidationError as error:
        lines = dict.fromkeys(_explain(problem, prefix) for problem in error.errors())
        raise InputError("\n".join(lines)) from None


def _explain(problem: ErrorDetails, prefix: tuple[str, ...]) -> str:
    path = [*prefix, *map(str, problem["loc"])]
    value = problem["input"]
    message = problem["msg"].removeprefix("Value error, ").strip()
    if problem["type"] == "missing":
        return f"{'.'.join(path)}: is missing, and has no default"
    if problem["type"] == "key":
        key = problem["ctx"]["key"]
        path.append(key)
        value = value.get(key, {}) if isinstance(value, Mapping) else {}
    if problem["type"] == "model_type":
        message = "expected a mapping of settings"
    if problem["type"] == "literal_error":
        choices = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        message = f"is not one of the choices. {suggest(str(value), choices)}"
    shown = "" if isinstance(value, Mapping) else f" = {reprlib.repr(value)}"
    return f"{'.'.join(path)}{shown}: {message[:1].lower()}{message[1:]}".removeprefix(": ")
