"""Held-out examples from other distributions, and how far a finite training set covers them."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, get_type_hints

import numpy as np
from jsonargparse import ArgumentError, ArgumentParser

from emergence.datamodules.examples import IGNORED, Examples, Windows
from emergence.datamodules.language import Language
from emergence.datamodules.stream import TRAIN, Stream
from emergence.errors import UserError, require

TOKENS_AT_ONCE = 1 << 20
WORDS_SHOWN = 10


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
        changed.context == language.context,
        f"{dict(changes)} changes the context from {language.context} to {changed.context}, "
        "which the model must keep",
    )
    if any(name in language.input_files for name in changes):
        return changed
    # Prefer the run's saved grammar to a rebuilt one, unless the changes alter the grammar.
    built = language.build()
    if built.keys() == changed.tables.keys() and all(
        np.array_equal(table, changed.tables[name]) for name, table in built.items()
    ):
        changed.restore(language.tables)
    return changed


def matching_ids(test: Language, language: Language) -> np.ndarray:
    """Match words by name: the id in `language` of each word of `test`, [test's vocabulary]."""
    words, known = ([str(word) for word in each.vocabulary] for each in (test, language))
    if words == known:
        return np.arange(len(words))
    ids = {word: index for index, word in enumerate(known)}
    missing = [repr(word) for word in words if word not in ids]
    more = f" and {len(missing) - WORDS_SHOWN:,} more" if len(missing) > WORDS_SHOWN else ""
    require(
        not missing,
        f"the model's vocabulary lacks {', '.join(missing[:WORDS_SHOWN])}{more}; "
        "a test may use only words that the training language has",
    )
    require(
        len(ids) == len(known) and len(set(words)) == len(words),
        "two words have the same name, so the vocabularies cannot be matched; "
        "give each word its own name, or keep the vocabulary as it is",
    )
    return np.array([ids[word] for word in words])


def translated(examples: Examples, ids: np.ndarray, words: int, root: bool) -> Examples:
    """Rewrite examples in the ids of another vocabulary.

    Args:
        examples: Examples in their own language's ids.
        ids: The new id of each word, from `matching_ids`.
        words: The size of the new vocabulary, which is also the id of its mask token.
        root: Whether the targets are root labels, which are not words and stay as they are.
    """
    with_mask = np.append(ids, words)

    def convert(tokens: np.ndarray) -> np.ndarray:
        return np.where(tokens == IGNORED, IGNORED, with_mask[tokens.clip(min=0)])

    latents = dict(examples.windows.latents)
    if "targets" in latents:
        latents["targets"] = convert(latents["targets"])
    windows = Windows(convert(examples.windows.tokens), latents)
    targets = examples.targets if root else convert(examples.targets)
    return Examples(convert(examples.inputs), targets, windows)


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
