"""An oracle's answers at chosen positions: computed a few windows at a time, and cached."""

import numpy as np

from emergence.core.cache import cached
from emergence.core.content import content_key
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

    key = content_key([language, name, examples, positions, answer(slice(1))], "datamodules")
    return (compute() if key is None else cached("oracles", key, compute))["answers"]
