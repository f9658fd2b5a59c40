"""The JSON grammars of Allen-Zhu and Li: levels of symbols, each rewriting to the level below."""

from pathlib import Path
from typing import Any

from emergence.datamodules.files.lines import MAX_GRAMMAR_BYTES, quoted
from emergence.datamodules.files.listing import Listing, Word
from emergence.datamodules.files.rows import read_json
from emergence.errors import require


def read_allen_zhu(paths: list[Path], listing: Listing) -> None:
    """Read the file's rules, which are all equally likely. A symbol is named by its id."""
    path, *others = paths
    require(not others, f"{listing.source}: each Allen-Zhu file is a whole grammar; give one")
    levels = _levels(path)
    listing.start = str(levels[0][0]["id"])
    for depth, level in enumerate(levels):
        below = (
            [str(symbol["id"]) for symbol in levels[depth + 1]] if level is not levels[-1] else []
        )
        kind = Word if depth == len(levels) - 2 else str
        for place, symbol in enumerate(level):
            rules, where = symbol.get("children") or [], f"{path}: all[{depth}][{place}]"
            if not below:
                require(not rules, f"{where} is in the last level; set its children to null")
                continue
            require(rules and isinstance(rules, list), f"{where} has no rules; list its children")
            for rule in rules:
                require(
                    isinstance(rule, list)
                    and all(type(child) is int and 0 <= child < len(below) for child in rule),
                    f"{where} has the rule {quoted(rule)}; "
                    f"write a list of positions in the next level, 0 to {len(below) - 1}",
                )
                right = tuple(kind(below[child]) for child in rule)
                listing.add(str(symbol["id"]), right, 1.0, (path, 0))


def _levels(path: Path) -> list[list[dict[str, Any]]]:
    content = read_json(path, MAX_GRAMMAR_BYTES)
    levels: Any = content.get("all") if isinstance(content, dict) else None
    require(
        isinstance(levels, list)
        and len(levels) > 1
        and all(level and isinstance(level, list) for level in levels),
        f'{path}: not an Allen-Zhu grammar; "all" must list two or more levels of symbols',
    )
    for key in ("multi_vocab", "content_depth"):
        require(
            content.get(key) is None,
            f'{path}: "{key}" maps leaves to further words, which is not supported; '
            "remove the key to train on the leaves",
        )
    seen = set()
    for depth, level in enumerate(levels):
        for place, symbol in enumerate(level):
            name = symbol.get("id") if isinstance(symbol, dict) else None
            require(
                type(name) is int and name not in seen,
                f'{path}: all[{depth}][{place}] has no unique "id"; give it an unused integer',
            )
            seen.add(name)
    return levels
