"""YAML as plain data. Nothing in a file is ever run."""

import io
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from trainable.errors import InputError

MOST_BYTES = 4 * 2**20
MOST_VALUES = 500_000  # with every alias written out


class _PlainConstructor(SafeConstructor):
    """A date stays the text that it was typed as."""


_PlainConstructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def load_yaml(text: bytes | str, where: object, *, any_size: bool = False) -> Any:
    """`where` names the text in messages."""
    if len(text) > MOST_BYTES and not any_size:
        raise InputError(f"{where} is larger than the limit of {MOST_BYTES // 2**20} MiB")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _PlainConstructor
    try:
        root = yaml.compose(text)
        most_values = max(MOST_VALUES, len(text)) if any_size else MOST_VALUES
        if root is not None and _expanded_size(root, {}) > most_values:
            raise InputError(f"{where}: its aliases expand to more than {MOST_VALUES:,} values")
        return None if root is None else yaml.constructor.construct_document(root)
    except RecursionError:
        raise InputError(f"{where}: it nests too deeply, or an alias contains itself") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        cause = cause.partition(" with value ")[0].replace("character '\\t'", "a tab")
        raise InputError(f"{where}{place}: is not valid YAML: {cause}") from None


def dump_yaml(content: Any) -> str:
    """Plain data as YAML, with its keys in their order."""
    yaml = YAML(typ="safe", pure=True)
    text = io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.representer.ignore_aliases = lambda _: True
    yaml.width = 100
    yaml.dump(content, text)
    return text.getvalue()


def _expanded_size(node: Node, known: dict[int, int]) -> int:
    if id(node) not in known:
        children = []
        if isinstance(node, SequenceNode):
            children = node.value
        elif isinstance(node, MappingNode):
            children = [part for pair in node.value for part in pair]
        known[id(node)] = 1 + sum(_expanded_size(child, known) for child in children)
    return known[id(node)]
