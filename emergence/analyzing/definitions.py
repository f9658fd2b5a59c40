"""What each metric's name stands for in a run, so that no curve mixes two measurements."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from emergence.analyzing.settings import Settings, stream_settings
from emergence.core.settings import fill_seeds, flatten
from emergence.errors import require
from emergence.run.folder import RunFolder

Definition = dict[str, Any]

IMMATERIAL = ("init_args.stride", "data.language.init_args.tokenizer")
"""Wherever a tokenizer came from, the digest covers its content."""


def _definitions(config: dict[str, Any], tables: Mapping[str, np.ndarray]) -> dict[str, Definition]:
    digest = hashlib.sha256()
    for name in sorted(tables):
        digest.update(name.encode() + np.asarray(tables[name]).tobytes())
    data = {"data": stream_settings(config), "the data's digest": digest.hexdigest()[:16]}
    return {
        name: {
            key.replace(".init_args", "").removeprefix("init_args."): value
            for key, value in flatten(metric | data)
            if value is not None and key not in IMMATERIAL
        }
        for name, metric in (config.get("metrics") or {}).items()
        if metric is not None
    }


def wanted(settings: Settings) -> dict[str, Definition]:
    """All that each metric's values depend on, but for the weights."""
    return _definitions(settings.config, settings.stream.language.tables)


def check_same(folder: RunFolder, definitions: dict[str, Definition]) -> None:
    """Refuse a name that the run already uses for something else."""
    config = folder.config()
    fill_seeds(config, config["seed_everything"])
    live = config.get("analysis", {}).get("live")
    kept = _definitions(config, folder.language()) if live else {}
    kept |= folder.record().get("analyzed", {})
    for name, new in definitions.items():
        old = kept.get(name, new)
        changes = [
            f"{key} was {old.get(key)} and is now {new.get(key)}"
            for key in old | new
            if old.get(key) != new.get(key)
        ]
        require(
            not changes,
            f"{folder.path} has {name} with other settings ({'; '.join(changes[:4])}); "
            f"give this one a new name, such as --metrics.{name}2",
        )


def keep(folder: RunFolder, name: str, definition: Definition) -> None:
    """Note in `run.json` what a name stands for."""
    folder.update(analyzed=folder.record().get("analyzed", {}) | {name: definition})
