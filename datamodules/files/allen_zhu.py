"""The JSON grammars of Allen-Zhu and Li: levels of symbols, each rewriting to the level below."""

import json
from pathlib import Path
from typing import Any

from emergence.datamodules.files.lines import MAX_GRAMMAR_BYTES, fault, quoted, read_text
from emergence.datamodules.files.listing import Listing, Word
from emergence.errors import require


def read_allen_zhu(path: Path) -> Listing:
    """Read the file's rules, which are all equally likely. A symbol is named by its id."""
    levels = _levels(path)
    listing = Listing(str(path), str(levels[0][0]["id"]))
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
                listing.add(str(symbol["id"]), tuple(kind(below[child]) for child in rule), 1.0, 0)
    return listing


def _levels(path: Path) -> list[list[dict[str, Any]]]:
    text = read_text(path, MAX_GRAMMAR_BYTES)
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        raise fault(
            path, error.lineno, f"{error.msg}, column {error.colno}; fix the JSON"
        ) from None
    except (RecursionError, ValueError):
        raise fault(path, 0, "the JSON nests too deeply or has a huge number; fix it") from None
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
