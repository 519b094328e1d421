"""YAML as plain data. Nothing in a file is ever run."""

import io
import re
from typing import Any, NamedTuple

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from blacksmith.common.errors import InputError
from blacksmith.common.words import first_line

MOST_BYTES = 4 * 2**20
MOST_VALUES = 500_000  # both limits hold with every alias written out
_MOST_DEPTH = 50  # lists and mappings within each other
_MOST_DIGITS = 100
# Each marks a value at most. They are counted first, since parsing so many takes half a minute.
_SEPARATOR = re.compile(rb",|[:-]\s")


class _Size(NamedTuple):
    values: int
    letters: int
    depth: int


class _PlainConstructor(SafeConstructor):
    """A date stays the text that it was typed as."""

    def construct_short_int(self, node: Node) -> Any:
        if len(node.value) > _MOST_DIGITS:
            problem = f"a number is longer than the limit of {_MOST_DIGITS} digits"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark)
        return self.construct_yaml_int(node)


_PlainConstructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
_PlainConstructor.add_constructor("tag:yaml.org,2002:int", _PlainConstructor.construct_short_int)


def load_yaml(text: bytes | str, where: object, *, any_size: bool = False) -> Any:
    """Parse YAML within the limits on its size. `where` names the text in messages."""
    most_bytes, most_values = MOST_BYTES, MOST_VALUES
    if any_size:
        most_bytes, most_values = max(most_bytes, len(text)), max(most_values, len(text))
    if len(text) > most_bytes:
        raise InputError(f"{where} is larger than the limit of {MOST_BYTES // 2**20} MiB")
    encoded = text if isinstance(text, bytes) else text.encode(errors="replace")
    if len(_SEPARATOR.findall(encoded)) > most_values:
        raise InputError(f"{where} has more values than the limit of {MOST_VALUES:,}")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _PlainConstructor
    try:
        root = yaml.compose(text)
        if root is None:
            return None
        size = _expanded_size(root, {})
        if size.values > most_values or size.letters > most_bytes:
            raise InputError(
                f"{where}: its aliases expand to more than the limit of {MOST_VALUES:,} values or "
                f"{MOST_BYTES // 2**20} MiB"
            )
        if size.depth > _MOST_DEPTH:
            raise RecursionError
        return yaml.constructor.construct_document(root)
    except RecursionError:
        raise InputError(
            f"{where}: it nests too deeply, beyond the limit of {_MOST_DEPTH} levels, or an alias "
            "contains itself"
        ) from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or first_line(error)
        cause = cause.partition(" with value ")[0].replace("character '\\t'", "a tab")
        raise InputError(f"{where}{place}: is not valid YAML: {cause}") from None


def dump_yaml(content: Any) -> str:
    """Write plain data as YAML, with its keys in their order."""
    yaml = YAML(typ="safe", pure=True)
    text = io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.representer.ignore_aliases = lambda _: True
    yaml.width = 100
    yaml.dump(content, text)
    return text.getvalue()


def _expanded_size(node: Node, known: dict[int, _Size]) -> _Size:
    if id(node) not in known:
        children = []
        if isinstance(node, SequenceNode):
            children = node.value
        elif isinstance(node, MappingNode):
            children = [part for pair in node.value for part in pair]
        sizes = [_expanded_size(child, known) for child in children]
        known[id(node)] = _Size(
            values=1 + sum(size.values for size in sizes),
            letters=sum(size.letters for size in sizes) if children else len(node.value),
            depth=1 + max((size.depth for size in sizes), default=0),
        )
    return known[id(node)]
