"""A sweep file, and the runs that it asks for."""

import hashlib
import json
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from emergence.config.arguments import SHIPPED, as_arguments, as_text, expand, find_config
from emergence.core.settings import flatten, short_names
from emergence.core.yaml_files import read_config
from emergence.errors import UserError, require

KEYS = ("base", "set", "grid", "cells", "seeds", "scores")
MAX_CELLS = 10_000
MAX_NAME = 120
CONFIG = "config"
"""In `grid` and `cells`, this key names further configs to stack on `base`."""

RESERVED = {"seed_everything": "list them under seeds", "run_dir": "give --run_dir to the command"}


@dataclass(frozen=True)
class Cell:
    """One run of a sweep.

    Attributes:
        name: Its name, made of the swept values and the seed. It does not change when the grid
            gains values.
        arguments: Its arguments for `emergence fit`.
        homes: The sweep file's folder, for each argument that comes from that file.
    """

    name: str
    arguments: tuple[str, ...]
    homes: dict[str, Path] = field(default_factory=dict, compare=False)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the arguments and their configs. If it changes, the cell is checked again."""
        return _digest(json.dumps(expand(list(self.arguments)).arguments))


@dataclass(frozen=True)
class Sweep:
    """The contents of a sweep file.

    Attributes:
        name: The name of its default folder.
        cells: Its runs, ordered by seed, so that a sweep that is cut short has begun every
            condition.
        scores: Scalars that its report draws, besides those that have an onset.
    """

    name: str
    cells: list[Cell]
    scores: list[str]


def read_sweep(name: str, overrides: list[str], seeds: int | None = None) -> Sweep:
    """Read a sweep file by its path, or a shipped one by its name.

    Args:
        name: The file's path, or a shipped sweep's name.
        overrides: Arguments of `emergence fit` for every cell. They come after the file's `set`.
        seeds: A number of seeds to use in place of the file's.
    """
    shipped = SHIPPED / "sweeps"
    known = not Path(name).is_file() and (shipped / f"{name}.yaml").is_file()
    path = shipped / f"{name}.yaml" if known else find_config(name)
    content = read_config(path)
    try:
        cells = _cells(content, path.parent, overrides, seeds)
        scores = _names(content.get("scores"), "scores")
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    inside = path.resolve().is_relative_to(shipped)
    parts = path.resolve().relative_to(shipped).with_suffix("").parts if inside else [path.stem]
    return Sweep("-".join(parts), cells, scores)


def _cells(content: dict, home: Path, overrides: list[str], count: int | None) -> list[Cell]:
    for key in content:
        require(key in KEYS, f"{key} is not part of a sweep file, which has {', '.join(KEYS)}")
    fixed, grid = _settings(content.get("set"), "set"), _grid(content.get("grid") or {})
    listed = content.get("cells", [{}])
    require(isinstance(listed, list) and listed, "cells must be a list of settings, one for each")
    listed = [_settings(each, "each of cells") for each in listed]
    seeds = _seeds(content.get("seeds", 3) if count is None else count)
    total = len(seeds) * len(listed) * math.prod(map(len, grid.values()))
    require(total <= MAX_CELLS, f"it asks for {total:,} runs, over the limit of {MAX_CELLS:,}")

    swept = dict.fromkeys(key for each in [*listed, grid] for key in each)
    given = expand(overrides)
    for key in [*fixed, *swept, *(word[2:].partition("=")[0] for word in overrides)]:
        require(key not in RESERVED, f"{key} cannot be set here; {RESERVED.get(key)}")
    for key, _ in given.given:
        require(key not in swept, f"{key} is swept, so the command line cannot set it")
    for key in grid:
        require(all(key not in each for each in listed), f"{key} is in both grid and cells")
    base = _names(content.get("base"), "base") + _names(fixed.pop(CONFIG, None), CONFIG)
    short = short_names(list(swept))

    conditions = []
    for each, values in product(listed, product(*grid.values())):
        own = each | dict(zip(grid, values, strict=True))
        label = [f"{short[key]}={_slug(value)}" for key, value in own.items()]
        configs = base + _names(own.pop(CONFIG, None), CONFIG)
        require(configs, "it names no config to start from; add a line such as 'base: quick'")
        arguments = [f"--config={_locate(config, home)}" for config in configs]
        before, after = as_arguments(fixed), as_arguments(own)
        homes = {each: home.absolute() for each in before + after if each not in overrides}
        conditions.append((label, (*arguments, *before, *overrides, *after), homes))
    cells = [
        Cell(_name(label, seed), (*arguments, f"--seed_everything={seed}"), homes)
        for seed, (label, arguments, homes) in product(seeds, conditions)
    ]
    name, times = Counter(cell.name for cell in cells).most_common(1)[0]
    require(times == 1, f"it asks for {name} more than once")
    return cells


def _settings(given: Any, where: str) -> dict[str, Any]:
    """Read settings under dotted names. A group such as `data:` may be nested, as in a config."""
    require(isinstance(given, dict | None), f"{where} must hold settings, such as 'data.masks: 2'")
    settings: dict[str, Any] = {}
    for key, value in (given or {}).items():
        if isinstance(value, dict) and "." not in str(key):
            settings |= {f"{key}.{inner}": each for inner, each in value.items()}
        else:
            settings[str(key)] = value
    return settings


def _grid(given: Any) -> dict[str, list]:
    require(isinstance(given, dict), "grid must hold settings, such as 'data.batch_size: [8, 16]'")
    grid = {name: values for name, values in flatten(given) if values != {}}
    for name, values in grid.items():
        require(
            isinstance(values, list) and values,
            f"grid: {name} needs a list of values in brackets; one value goes under set",
        )
    return grid


def _seeds(given: Any) -> list[int]:
    if type(given) is int and 0 < given <= MAX_CELLS:
        return list(range(given))
    require(
        isinstance(given, list) and given and all(type(seed) is int for seed in given),
        f"seeds must be a count from 1 to {MAX_CELLS:,}, or a list of integers such as [0, 1, 2]",
    )
    return given


def _names(given: Any, where: str) -> list[str]:
    names = [given] if isinstance(given, str) else [] if given is None else given
    require(
        isinstance(names, list) and all(isinstance(name, str) for name in names),
        f"{where} must be a name or a list of names",
    )
    return names


def _locate(config: str, home: Path) -> Path:
    """Find a config beside the sweep file, or else wherever `--config` would find it."""
    beside = home / Path(config).expanduser()
    return (beside if beside.is_file() else find_config(config)).resolve()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _slug(value: Any) -> str:
    """Make a value safe in a path and a shell. An altered value gets a digest, to stay unique."""
    text = as_text(value)
    safe = re.sub(r"[^A-Za-z0-9.+-]+", "_", text)
    return text if safe == text or text.isidentifier() else f"{safe.strip('_')}-{_digest(text)[:6]}"


def _name(label: list[str], seed: int) -> str:
    name = re.sub(r"[^\w.,=+-]", "_", ",".join(label)).lstrip(".-")
    if len(name.encode()) > MAX_NAME:
        name = f"{name.encode()[:MAX_NAME].decode(errors='ignore')}-{_digest(name)[:8]}"
    return f"{name},seed={seed}".lstrip(",")
