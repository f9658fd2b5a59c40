"""Read a sweep file."""

import math
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Any

from emergence.config.arguments import as_arguments, expand, find_config
from emergence.config.catalogue import SHIPPED
from emergence.core.settings import flatten, short_names
from emergence.core.yaml_files import read_config
from emergence.errors import UserError, require
from emergence.sweeping import study_file
from emergence.sweeping.cells import CellPlan, Forks, Sweep, folder_name, slug

KEYS = ("base", "set", "grid", "cells", "forks", "seeds", "scores", *study_file.KEYS)
MAX_CELLS = 10_000
CONFIG = "config"
"""In `grid` and `cells`, this key names further configs to stack on `base`."""

RESERVED = {"seed_everything": "list them under seeds", "run_dir": "give --run_dir to the command"}


def read_sweep(name: str, overrides: list[str], seeds: int | None = None) -> Sweep:
    """Read a sweep file by its path, or a shipped one by its name.

    Args:
        name: The file's path, or a shipped sweep's name.
        overrides: Arguments of `emergence fit` for every cell. They come after the file's `set`.
        seeds: A number of seeds to use in place of the file's. None is then added.
    """
    shipped = SHIPPED / "sweeps"
    path = find_config(name, "sweeps")
    content = read_config(path)
    inside = path.resolve().is_relative_to(shipped)
    parts = path.resolve().relative_to(shipped).with_suffix("").parts if inside else [path.stem]
    try:
        return _sweep("-".join(parts), content, path.parent, overrides, seeds)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _sweep(name: str, content: dict, home: Path, overrides: list[str], count: int | None) -> Sweep:
    for key in content:
        require(key in KEYS, f"{key} is not part of a sweep file, which has {', '.join(KEYS)}")
    seeds = _seeds(content.get("seeds", 3) if count is None else count)
    looks = study_file.read_looks(None if count else content.get("looks"), len(seeds), MAX_CELLS)
    added = [max(seeds) + 1 + number for number in range(looks[-1] - len(seeds))]
    forks = _forks(content["forks"]) if "forks" in content else None
    copies = len(seeds + added) * (1 + len(forks.steps) * len(forks.changes) if forks else 1)
    conditions = _conditions(content, home, overrides, copies)
    if forks:
        conditions = [each for parent in conditions for each in parent.with_forks(forks, home)]
    cells, further = (
        [each.cell(seed) for seed, each in product(own, conditions)] for own in (seeds, added)
    )
    repeated, times = Counter(cell.name for cell in cells).most_common(1)[0]
    require(times == 1, f"it asks for {repeated} more than once")
    swept = {each.name: each.swept for each in conditions}
    study = study_file.read_study(content, swept, seeds + added, looks)
    return Sweep(name, cells, _names(content.get("scores"), "scores"), study, further)


def _conditions(content: dict, home: Path, overrides: list[str], runs_each: int) -> list[CellPlan]:
    fixed, grid = _settings(content.get("set"), "set"), _grid(content.get("grid") or {})
    listed = content.get("cells", [{}])
    require(
        isinstance(listed, list | dict) and listed,
        "cells must be a list of settings, one for each, or give each cell's settings a name",
    )
    names = list(map(str, listed)) if isinstance(listed, dict) else [""] * len(listed)
    listed = listed.values() if isinstance(listed, dict) else listed
    listed = [_settings(each, "each of cells") for each in listed]
    total = runs_each * len(listed) * math.prod(map(len, grid.values()))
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
    for (name, each), values in product(zip(names, listed, strict=True), product(*grid.values())):
        point = dict(zip(grid, values, strict=True))
        own = each | point
        label = [f"{short[key]}={slug(v)}" for key, v in (point if name else own).items()]
        if name:
            label.insert(0, slug(name))
        selectable = ({study_file.CELL: name} if name else {}) | own
        configs = base + _names(own.pop(CONFIG, None), CONFIG)
        require(configs, "it names no config to start from; add a line such as 'base: quick'")
        arguments = [f"--config={_locate(config, home)}" for config in configs]
        before, after = as_arguments(fixed), as_arguments(own)
        homes = {each: home.absolute() for each in before + after if each not in overrides}
        given_arguments = (*arguments, *before, *overrides, *after)
        conditions.append(CellPlan(folder_name(label), selectable, given_arguments, homes))
    return conditions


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


def _forks(given: Any) -> Forks:
    require(
        isinstance(given, dict) and given.keys() == {"steps", "changes"},
        "forks must have steps and changes, and nothing else",
    )
    steps, changes = given["steps"], given["changes"]
    require(
        isinstance(steps, list) and steps and all(type(step) is int and step > 0 for step in steps),
        "forks: steps must be a list of steps above 0, such as [100, 200]",
    )
    require(
        isinstance(changes, dict)
        and changes
        and all(isinstance(v, dict) and v for v in changes.values()),
        "forks: changes must give each change a name, as in 'flat: {data.control: bigram}'",
    )
    return Forks(steps, {str(name): _settings(own, "forks") for name, own in changes.items()})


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
