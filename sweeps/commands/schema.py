"""`blacksmith schema`: a JSON Schema of sweep files, from which editors complete and check them.

It follows what people write, such as 8/255 and dotted keys, which pydantic's own schema does not.
No key is required, since a file may extend another.
"""

import inspect
import re
from collections.abc import Iterator, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from blacksmith.common.catalogue import NORMS
from blacksmith.common.settings.blocks import Block
from blacksmith.sweeps.search.dimensions import Range
from blacksmith.sweeps.sweep_file.reading import presets
from blacksmith.sweeps.sweep_file.schema import Sweep
from blacksmith.trainable.attacks.settings import EXAMPLE_ATTACKS, Attack
from blacksmith.trainable.data.loading import DATA_BLOCKS
from blacksmith.trainable.data.settings import DataSettings
from blacksmith.trainable.methods.base import MethodSettings
from blacksmith.trainable.methods.parts.forge_rate import ForgeRate
from blacksmith.trainable.methods.registry import METHODS
from blacksmith.trainable.models.catalogue import EXAMPLE_NAMES
from blacksmith.trainable.models.settings import ModelSettings
from blacksmith.trainable.run.settings import RunSettings
from blacksmith.trainable.training.optimizers import OPTIMIZERS, OptimizerSettings
from blacksmith.trainable.training.schedules import SCHEDULES, ScheduleSettings

Schema = dict[str, Any]

_NUMBER: Schema = {"type": ["number", "string"], "pattern": r"^[-+.\deE ]+(/[-+.\deE ]+)?$"}
_PLAIN: dict[Any, Schema] = {
    float: _NUMBER,
    int: {"type": "integer"},
    bool: {"type": "boolean"},
    str: {"type": "string"},
    NoneType: {"type": "null"},
}
_FILLED_IN = ("own", "code", "seed")  # keys that a launch sets itself


def sweep_schema() -> Schema:
    """Return the schema in draft 7, which the editors' YAML support reads."""
    run: Schema = _block(RunSettings) | {"patternProperties": {r"\.": {}}}
    run["properties"]["norm"]["enum"] = list(NORMS)
    paths = dict(_paths(run["properties"]))
    run["properties"] |= paths
    settings = {"$ref": "#/definitions/settings"}
    grid = {"$ref": "#/definitions/grid"}
    variant = run | {"type": ["object", "null"], "properties": run["properties"] | {"grid": grid}}
    variants = {"type": "object", "additionalProperties": {"$ref": "#/definitions/variant"}}
    axes = {
        key: {"anyOf": [_list_of(part), part, {"type": "object"}]}
        for key, part in run["properties"].items()
    }
    attack = _with_a_name(_block(Attack), EXAMPLE_ATTACKS)
    attack["anyOf"][1]["properties"]["epsilon"] = {"anyOf": [_NUMBER, _list_of(_NUMBER)]}
    sweep = _block(Sweep)
    keys = sweep["properties"]
    keys |= {
        "extends": {"description": "A preset or another file", "anyOf": _names(presets())},
        "base": settings,
        "overrides": settings,
        "grid": grid,
        "evaluate": {"anyOf": [_list_of(attack), attack, _PLAIN[NoneType]]},
    }
    search = keys["search"]["anyOf"][0]["properties"]
    dimension = {"anyOf": [{"type": "array"}, _block(Range) | {"additionalProperties": True}]}
    search["space"] = {"type": "object", "properties": dict.fromkeys(run["properties"], dimension)}
    return sweep | {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A sweep file of blacksmith-sweeps",
        "definitions": {
            "settings": run,
            "variant": variant,
            "grid": {
                "type": ["object", "null"],
                "properties": axes,
                "additionalProperties": {"anyOf": [{"not": {"type": "object"}}, variants]},
            },
        },
    }


def _block(block: type[Block]) -> Schema:
    properties = {}
    for key, field in block.model_fields.items():
        if key in _FILLED_IN:
            continue
        properties[key] = dict(_of_type(field.annotation))
        if isinstance(field.default, str | int | float):
            properties[key]["default"] = field.default
        if comment := _comment_on(block, key):
            properties[key]["description"] = comment
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _of_type(kind: Any) -> Schema:
    origin = get_origin(kind)
    parts = get_args(kind)
    if origin is Annotated:
        return _of_type(parts[0])
    if origin in (Union, UnionType):
        return {"anyOf": [_of_type(part) for part in parts]}
    if origin is Literal:
        return {"enum": list(parts)}
    if origin in (list, tuple):
        return {"anyOf": [_list_of(_of_type(parts[0])), _of_type(parts[0])]}
    if kind is ForgeRate:
        return {"anyOf": [_block(ForgeRate), {"type": ["number", "string"]}]}
    if kind is ModelSettings:
        return _with_a_name(_block(ModelSettings), EXAMPLE_NAMES)
    if isinstance(kind, type) and issubclass(kind, Block):
        kinds = _kinds_of(kind)
        return _one_of(kinds) if kinds else _block(kind)
    return _PLAIN.get(kind, {})


def _kinds_of(block: type[Block]) -> Mapping[str, type[Block]] | None:
    methods = {name: method.Settings for name, method in METHODS.items()}
    families: dict[type[Block], Mapping[str, type[Block]]] = {
        DataSettings: DATA_BLOCKS,
        MethodSettings: methods,
        OptimizerSettings: OPTIMIZERS,
        ScheduleSettings: SCHEDULES,
    }
    return families.get(block)


def _one_of(kinds: Mapping[str, type[Block]]) -> Schema:
    """Describe a block whose name decides its keys. A user's own method may have any."""
    properties: Schema = {}
    conditions = []
    for name, kind in kinds.items():
        own = _block(kind)["properties"]
        properties |= {
            key: {k: v for k, v in part.items() if k != "default"} for key, part in own.items()
        }
        is_named = {
            "properties": {"name": {"const": name}},
            "required": ["name"],
            "not": {"required": ["file"]},
        }
        allowed = {"propertyNames": {"anyOf": [{"enum": list(own)}, {"pattern": r"\."}]}}
        conditions.append({"if": is_named, "then": allowed})
    return _with_a_name({"type": "object", "properties": properties, "allOf": conditions}, kinds)


def _with_a_name(block: Schema, names: Any) -> Schema:
    """Let a bare name stand for the block."""
    name = {"anyOf": _names(names)}
    return {"anyOf": [name, block | {"properties": block["properties"] | {"name": name}}]}


def _names(known: Any) -> list[Schema]:
    # Editors offer the known ones. Other spellings, timm's names and users' own are valid too.
    return [{"enum": list(known)}, _PLAIN[str]]


def _list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _paths(properties: Schema, prefix: str = "") -> Iterator[tuple[str, Schema]]:
    """Yield every setting within a block, under its dotted path."""
    for key, part in properties.items():
        if prefix:
            yield prefix + key, part
        forms = [part]
        for form in forms:  # it grows by the alternatives of each form
            forms += form.get("anyOf", [])
            yield from _paths(form.get("properties", {}), f"{prefix}{key}.")


def _comment_on(block: type[Block], key: str) -> str | None:
    """Return the comment at the end of a setting's line, which explains it."""
    owner = next(base for base in block.__mro__ if key in inspect.get_annotations(base))
    found = re.search(rf"^ +{key}: .*  # (?!noqa)(.*)", _source_of(owner), re.MULTILINE)
    return found[1] if found else None


@cache
def _source_of(block: type) -> str:
    return inspect.getsource(block)
