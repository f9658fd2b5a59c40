"""Read YAML configs, with numbers as people type them and with one-line errors."""

import re
from collections.abc import Hashable
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from emergence.errors import UserError, require

MAX_CONFIG_BYTES = 1 << 20
EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
_NO_NUMBER = re.compile(r"[-+]?(0[\d_]+|[\d_]+(:\d+)+(\.\d*)?|\d{4}-\d.*)$")
"""YAML would read `0100` in base 8, `1:30` in base 60 and `2025-01-31` as a date. All stay text."""


def parse_number(text: str) -> float | int:
    """Parse a number. A whole one such as `1e4` becomes an int, so that it can count steps."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


class _Loader(yaml.SafeLoader):
    """YAML that reads `1e4` and `3e-3` as numbers, and refuses a key that is given twice."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.values = 0
        self.sizes: dict[int, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Count each alias at its expanded size, which a few lines of YAML can make unbounded."""
        start, alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)
        before, node = self.values, super().compose_node(parent, index)
        self.values += self.sizes.get(id(node), MAX_CONFIG_BYTES) if alias else 1
        self.sizes.setdefault(id(node), self.values - before)
        if self.values > MAX_CONFIG_BYTES:
            raise yaml.MarkedYAMLError(None, None, "this alias expands past the limit", start)
        return node

    def compose_sequence_node(self, anchor: Any) -> yaml.SequenceNode:
        """Refuse a list such as `[500, 1,000]`, in which a comma seems to group digits."""
        node = super().compose_sequence_node(anchor)
        gaps = [(a, b, b.start_mark.index - a.end_mark.index) for a, b in pairwise(node.value)]
        spaced = any(gap > 1 for *_, gap in gaps)
        for before, after, gap in gaps:
            typed = f"{before.value},{after.value}" if gap == 1 else ""
            if re.fullmatch(r"\d{1,3},\d{3}" if spaced else r"[1-9]\d{0,2},0\d\d", typed):
                remedy = f"write {typed.replace(',', '')}, or put a space after the comma"
                problem = f"{typed} could be one number or two; {remedy}"
                raise yaml.MarkedYAMLError(None, None, problem, before.start_mark)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name} is given twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("!exponent", lambda _, node: parse_number(node.value))
_Loader.yaml_implicit_resolvers = {
    first: [("!exponent", EXPONENT), ("tag:yaml.org,2002:str", _NO_NUMBER), *resolvers]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def load_yaml(content: bytes, source: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{source}:{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise UserError(f"{source} is not UTF-8 text; save it as UTF-8") from None


def read_config(path: Path) -> dict[str, Any]:
    """Read a config file's settings."""
    with path.open("rb") as file:
        content = file.read(MAX_CONFIG_BYTES + 1)
    require(len(content) <= MAX_CONFIG_BYTES, f"{path} is over the limit of 1 MiB for a config")
    settings = load_yaml(content, str(path))
    require(
        settings and isinstance(settings, dict),
        f"{path} must hold settings, such as 'data:' or 'model:'",
    )
    return settings
