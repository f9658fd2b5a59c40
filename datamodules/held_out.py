"""Held-out examples from other distributions, and how far a finite training set covers them."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, get_type_hints

import numpy as np
from jsonargparse import ArgumentError, ArgumentParser

from emergence.datamodules.examples import Examples, Windows
from emergence.datamodules.language import Language
from emergence.datamodules.stream import TRAIN, Stream
from emergence.errors import UserError, require

TOKENS_AT_ONCE = 1 << 20


def variant(language: Language, changes: Mapping[str, Any]) -> Language:
    """Copy the language with some settings changed.

    The copy keeps the original's grammar, unless the changed settings define the grammar.
    """
    kind, parser = type(language), ArgumentParser(exit_on_error=False)
    settings = [item.name for item in fields(language) if item.init]  # type: ignore[arg-type]
    for name in changes:
        require(
            name in settings,
            f"{kind.__name__} has no setting {name!r}; its settings are {', '.join(settings)}",
        )
        parser.add_argument(f"--{name}", type=get_type_hints(kind)[name])
    try:
        checked = parser.parse_object(dict(changes))
    except ArgumentError as error:
        raise UserError(" ".join(str(error).split())) from None
    changed = replace(language, **{name: checked[name] for name in changes})  # type: ignore[type-var]
    require(
        changed.vocabulary == language.vocabulary and changed.context == language.context,
        f"{dict(changes)} changes the vocabulary or the context, which a test set must keep",
    )
    # Prefer the run's saved grammar to a rebuilt one, unless the changes alter the grammar.
    built = language.build()
    if built.keys() == changed.tables.keys() and all(
        np.array_equal(table, changed.tables[name]) for name, table in built.items()
    ):
        changed.restore(language.tables)
    return changed


def scrambled(examples: Examples, words: int, rng: np.random.Generator) -> Examples:
    """Replace every token of the examples, except the masks, with a uniformly random one.

    The targets are kept, but only to mark which positions are scored.
    """
    tokens = rng.integers(words, size=examples.inputs.shape)
    latents = {name: rows for name, rows in examples.windows.latents.items() if name == "prefix"}
    inputs = np.where(examples.inputs == words, words, tokens)
    return Examples(inputs, examples.targets, Windows(tokens, latents))


def in_training_set(stream: Stream, tokens: np.ndarray) -> np.ndarray:
    """Whether each window [batch, context] is among the `train_size` training windows."""
    assert stream.train_size is not None
    wanted, places = np.unique(_as_records(tokens), return_inverse=True)
    found = np.zeros(len(wanted), dtype=bool)
    batch = max(1, TOKENS_AT_ONCE // tokens.shape[1])
    for first in range(0, stream.train_size, batch):
        indices = np.arange(first, min(first + batch, stream.train_size))
        trained = _as_records(stream.windows(TRAIN, indices).tokens)
        nearest = np.searchsorted(wanted, trained).clip(max=len(wanted) - 1)
        found[nearest[wanted[nearest] == trained]] = True
    return found[places]


def _as_records(tokens: np.ndarray) -> np.ndarray:
    """View each window as a single value, so that windows can be sorted and compared."""
    return np.ascontiguousarray(tokens, dtype=np.int32).view(f"V{4 * tokens.shape[1]}")[:, 0]
