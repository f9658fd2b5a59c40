"""An oracle's answers at chosen positions: computed a few windows at a time, and cached."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path

import numpy as np

from emergence.core.cache import cached
from emergence.datamodules.examples import Examples, Windows
from emergence.datamodules.language import Language, Predictor
from emergence.errors import require

PROBABILITIES_AT_ONCE = 1 << 22


def oracle_answers(
    language: Language,
    name: str,
    predict: Predictor,
    examples: Examples,
    positions: np.ndarray,
    outputs: int,
) -> np.ndarray:
    """Evaluate a language's oracle at `positions` [window, slot], as [window, slot, output].

    The cache's key holds the language's settings, grammar and source code, and the examples. To
    detect changes in other code that the language calls, it also holds the first window's answers,
    which are always recomputed.
    """
    length = examples.targets.shape[1]

    def answer(part: slice) -> np.ndarray:
        latents = {key: rows[part] for key, rows in examples.windows.latents.items()}
        windows = Windows(examples.windows.tokens[part], latents)
        whole = np.asarray(
            predict(Examples(examples.inputs[part], examples.targets[part], windows))
        )
        expected = (len(windows.tokens), length, outputs)
        require(
            whole.shape == expected,
            f"the oracle {name} of {type(language).__name__} must return "
            f"[batch, position, output] = {list(expected)}, not {list(whole.shape)}",
        )
        return np.take_along_axis(whole, positions[part, :, None], axis=1).astype(np.float64)

    def compute() -> dict[str, np.ndarray]:
        batch = max(1, PROBABILITIES_AT_ONCE // (length * outputs))
        parts = [answer(slice(first, first + batch)) for first in range(0, len(positions), batch)]
        return {"answers": np.concatenate(parts)}

    digest = hashlib.sha256(_package_source())
    try:
        for part in _describe([language, name, examples, positions, answer(slice(1))]):
            digest.update(len(part).to_bytes(8) + part)
    except _Uncacheable:
        return compute()["answers"]
    return cached("oracles", digest.hexdigest(), compute)["answers"]


class _Uncacheable(Exception):
    """A value could change without changing the key, as a function or a notebook's class can."""


@cache
def _package_source() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))


def _describe(value: object) -> Iterator[bytes]:
    """Yield bytes that differ whenever the value does."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype}{value.shape}".encode()
        yield value.tobytes()
    elif value is None or isinstance(value, str | int | float | np.generic | Path):
        yield repr(value).encode()
    elif isinstance(value, Mapping):
        yield from _describe(list(value.items()))
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}".encode()
        for item in value:
            yield from _describe(item)
    elif is_dataclass(value):
        for kind in type(value).__mro__[:-1]:
            source = getattr(sys.modules.get(kind.__module__), "__file__", None)
            if source is None or not Path(source).is_file():
                raise _Uncacheable
            yield kind.__qualname__.encode() + Path(source).read_bytes()
        yield from _describe({item.name: getattr(value, item.name) for item in fields(value)})
        if isinstance(value, Language):
            yield from _describe(value.tables)
    else:
        raise _Uncacheable
