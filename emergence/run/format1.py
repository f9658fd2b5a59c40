"""Read run folders of format 1, which release 0.1.0 wrote.

Their `run.json` holds no identity, so it is worked out from `config.yaml` and `language.npz`.
"""

import copy
import hashlib
import textwrap
from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from emergence.core.digests import file_digest
from emergence.core.yaml_files import read_config
from emergence.errors import DamagedError, UserError
from emergence.run.definition import Definition
from emergence.run.identity import Identity, tables_digest

Tables = dict[str, np.ndarray]

FILE_SETTINGS = {
    "Grammar": ("path",),
    "Pairs": ("path", "splits"),
    "Repetition": ("text",),
    "Text": ("tokenizer", "files", "treebank", "tasks"),
}

RULE = {"margin": 0.1, "errors": 0.0, "hold": 3, "span": 1.0, "cubic": False}
"""The onset rule of these runs, which they did not store."""

DEFAULTS = {
    ("Acceptance", "samples"): 256,
    ("ContextPatching", "chunk"): 64,
    ("ContextPatching", "prompts"): 256,
    ("FunctionVector", "queries"): 64,
    ("Hydra", "chunk"): 16,
    ("Hydra", "donors"): 4,
    ("Hydra", "prompts"): 128,
    ("StructuralProbe", "sentences"): 768,
    ("TreeProjection", "sentences"): 64,
}
"""The metrics' defaults in these runs, where they have since changed."""

WITHDRAWN = {
    "ContextPatching": "",
    "Hydra": "",
    "Induction": "",
    "InductionOrder": "duplicate_token",
    "StatisticalInduction": "previous_token",
    "StructuralProbe": "uuas",
    "TreeProjection": "",
}
"""For each metric, the prefix of the scores whose nulls can mislead in these runs (empty: all)."""


def read_identity(folder: Path, published: bool, tables: Callable[[], Tables]) -> Identity:
    """Work out a run's identity. `tables` is only called for a language that reads files."""
    path = folder / "config.yaml"
    try:
        config = copy.deepcopy(_parsed(path, file_digest(path)))
        needed = ["data.language"] if published else ["data.language", "trainer.max_steps"]
        settings = Identity(config).settings
        if missing := [name for name in needed if not settings.get(name)]:
            raise KeyError(missing[0])
    except (UserError, FileNotFoundError) as error:
        raise DamagedError(f"{path} is damaged ({error}); restore it from a backup") from None
    except (KeyError, TypeError) as error:
        raise DamagedError(
            f"{path} is damaged: it lacks {error}; restore it from a backup"
        ) from None
    return Identity(config, contents=_contents(settings, tables))


@lru_cache(maxsize=1)
def _parsed(path: Path, digest: str) -> dict[str, Any]:
    """Reading a run asks for its identity several times, and parsing YAML is most of the cost."""
    return read_config(path)


def _contents(settings: dict[str, Any], tables: Callable[[], Tables]) -> dict[str, str]:
    contents: dict[str, str] = {}
    for holder, kind in settings.items():
        in_language = holder == "data.language" or holder.startswith("data.language.parts.")
        prefixes = tuple(f"{holder}.{name}." for name in FILE_SETTINGS.get(kind, ()))
        files = [name for name in settings if settings[name] and f"{name}.".startswith(prefixes)]
        if in_language and files:
            # A mixture keeps each part's tables under `PART/`.
            part = "".join(f"{name}/" for name in holder.split(".parts.")[1:])
            own = {n.removeprefix(part): t for n, t in tables().items() if n.startswith(part)}
            contents |= dict.fromkeys(files, tables_digest(_numbered(own)))
    return contents


def _numbered(tables: Tables) -> Tables:
    """Rename the probe files' digests, which `Text` stored by path and now stores by number."""
    paths = [name for name in tables if name.startswith("digest/")]
    return {f"digest/{paths.index(n)}" if n in paths else n: table for n, table in tables.items()}


def read_definitions(
    run: Identity, record: dict[str, Any], tables: Callable[[], Tables]
) -> dict[str, Definition]:
    """Define the metrics that were measured in training, and those that `analyze` added."""
    definitions = {}
    if run.config.get("analysis", {}).get("live"):
        for name in run.config.get("metrics") or {}:
            stride: Any = run.settings.get(f"metrics.{name}.stride", 1)
            definitions[name] = Definition.within(run, name, stride=stride)
    for name, flat in record.get("analyzed", {}).items():
        flat = dict(flat)
        own_data = flat.pop("the data's digest") == _data_digest(tables())
        # The name of a tokenizer was left out, since the digest covered it.
        if flat.get("data.language.class_path", "").endswith(".Text"):
            flat["data.language.tokenizer"] = run.settings.get("data.language.tokenizer")
        metric = _nested(flat)
        config = {"seed_everything": run.config["seed_everything"], "data": metric.pop("data")}
        identity = Identity(config | {"metrics": {name: metric}})
        contents = _contents(identity.settings, tables) if own_data else {}
        definitions[name] = Definition(Identity(identity.config, contents=contents))
    return definitions


def read_rules(
    stored: list[dict[str, Any]], definitions: dict[str, Definition]
) -> list[dict[str, Any]]:
    """Complete the stored onset rules, and mark those that rest on a withdrawn null."""
    withdrawn = tuple(
        f"{name}/{WITHDRAWN[kind]}"
        for name, definition in definitions.items()
        if (kind := str(definition.identity.settings[f"metrics.{name}"])) in WITHDRAWN
    )
    return [
        rule | RULE | {"withdrawn": rule["score"].startswith(withdrawn)}
        if "score" in rule
        else rule
        for rule in stored
    ]


def _data_digest(tables: Tables) -> str:
    digest = hashlib.sha256()
    for name in sorted(tables):
        digest.update(name.encode() + np.asarray(tables[name]).tobytes())
    return digest.hexdigest()[:16]


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    """Nest dotted names into a metric's config, with `data` beside the metric's `init_args`."""
    root: dict[str, Any] = {}
    for name, value in flat.items():
        *holders, key = name.split(".")
        level = root
        for depth, holder in enumerate(holders):
            if "class_path" in level and (depth, holder) != (0, "data"):
                level = level.setdefault("init_args", {})
            level = level.setdefault(holder, {})
        if "class_path" in level:
            level = level.setdefault("init_args", {})
        level[key] = value
    return root


def first_config(tensorboard: Path) -> dict[str, Any] | None:
    """Read a run's first config from TensorBoard, where edits to `config.yaml` have no effect."""
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

    for path in sorted(tensorboard.glob("events.out.tfevents.*")):
        for event in islice(EventFileLoader(str(path)).Load(), 10):
            for value in event.summary.value:
                if value.tag == "config/text_summary":
                    return yaml.safe_load(textwrap.dedent(value.tensor.string_val[0].decode()))
    return None
