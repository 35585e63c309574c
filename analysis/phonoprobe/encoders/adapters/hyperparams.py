"""A parser for SpeechBrain's YAML that, unlike SpeechBrain's loader, executes no code."""

import ast
import re
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SequenceNode


@dataclass(frozen=True)
class YamlObjectSpec:
    """A `!new:` or `!name:` node: the last component of its dotted name, and its arguments."""

    name: str
    arguments: Any


def read_hyperparams(text: bytes, *keys: str) -> list[Any]:
    """Return the top-level entries `keys`, with their references resolved."""
    yaml = YAML(typ="safe", pure=True)
    entries = {key.value: node for key, node in yaml.compose(text).value}

    def parse_value(node: Node) -> Any:
        if isinstance(node, MappingNode):
            return {key.value: resolve_node(value) for key, value in node.value}
        if isinstance(node, SequenceNode):
            return [resolve_node(item) for item in node.value]
        if re.fullmatch(r"\(.*\)", node.value):
            return ast.literal_eval(node.value)
        if str(node.tag).startswith("!"):
            return node.value
        return yaml.constructor.construct_object(node)

    def resolve_node(node: Node) -> Any:
        tag = str(node.tag)
        if tag in ("!ref", "!copy") and (target := re.fullmatch(r"<(\w+)>", node.value)):
            return resolve_node(entries[target[1]])
        if tag.startswith(("!new:", "!name:")):
            return YamlObjectSpec(re.split("[:.]", tag)[-1], parse_value(node) or {})
        return parse_value(node)

    return [resolve_node(entries[key]) for key in keys]
