"""Fingerprints of what a language generates, which let a run detect edits to the language."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass

import numpy as np

from emergence.core.classes import is_shipped
from emergence.core.digests import array_digest, digest
from emergence.datamodules.examples import IGNORED, Examples
from emergence.datamodules.language import Language
from emergence.datamodules.stream import TRAIN, Stream
from emergence.errors import require

TOKENS = 1 << 15
"""Enough tokens that a small change in a probability changes at least one."""

MAX_ORACLE_PROBABILITIES = 1 << 22


def languages_in(value: object, name: str = "data.language") -> Iterator[tuple[str, Language]]:
    """Yield a language and its component languages, each with the dotted name of its setting."""
    parts: Mapping = {}
    if isinstance(value, Language):
        yield name, value
        if is_dataclass(value):
            parts = {item.name: getattr(value, item.name) for item in fields(value) if item.init}
    elif isinstance(value, Mapping | list):
        parts = value if isinstance(value, Mapping) else dict(enumerate(value))
    for key, part in parts.items():
        yield from languages_in(part, f"{name}.{key}")


def first_examples(stream: Stream) -> Examples:
    """Draw the first training examples, and refuse ids that are outside the vocabulary."""
    examples = stream.examples(TRAIN, np.arange(-(-TOKENS // stream.language.context)))
    tokens, words = examples.windows.tokens, stream.language.vocabulary
    require(
        tokens.min() >= 0 and tokens.max() < len(words),
        f"{type(stream.language).__name__} drew ids from {tokens.min()} to {tokens.max()}, "
        f"but its vocabulary has {len(words)} words",
    )
    return examples


def windows_fingerprint(stream: Stream) -> str:
    """A digest of the vocabulary and the first training examples."""
    examples, words = first_examples(stream), "\n".join(map(str, stream.language.vocabulary))
    return digest(words, array_digest([examples.inputs, examples.targets]))


def plugin_fingerprints(stream: Stream) -> dict[str, str]:
    """Fingerprints of each plug-in language's windows and oracles, which no seed changes."""
    found = {}
    for name, language in languages_in(stream.language):
        if is_shipped(type(language)):
            continue
        try:
            unseeded = Stream(_fresh_copy(language), stream.objective, stream.masks, seed=0)
            found[f"the windows of {name}"] = windows_fingerprint(unseeded)
        except FileNotFoundError:
            continue  # A run that has stored its tables does not need the file.
        for oracle, fingerprint in _oracle_fingerprints(unseeded):
            found[f"the answers of the oracle {oracle} of {name}"] = fingerprint
    return found


def _fresh_copy(language: Language) -> Language:
    """Make the language again from its own arguments, but with seed 0."""
    positional, named = language._arguments
    bound = inspect.signature(type(language).__init__).bind(None, *positional, **named)
    if "seed" in bound.signature.parameters:
        bound.arguments["seed"] = 0
    return type(language)(*bound.args[1:], **bound.kwargs)


def _oracle_fingerprints(stream: Stream) -> Iterator[tuple[str, str]]:
    """Yield each oracle's answers on one window, projected to one number and coarsely rounded."""
    language = stream.language
    if language.context * len(language.vocabulary) > MAX_ORACLE_PROBABILITIES:
        return
    examples = stream.examples(TRAIN, np.arange(1))
    scored = examples.targets != IGNORED
    for name, predict in language.oracles(stream.objective).items():
        answers = np.asarray(predict(examples), float)
        if answers.shape[:2] == scored.shape:
            # Each row of square roots has length 1, so the projection is of the order of 1.
            roots = np.sqrt(answers[scored].clip(0) / max(1, scored.sum())).ravel()
            yield name, f"{roots @ np.sin(np.arange(roots.size) ** 2.0):z.4f}"
