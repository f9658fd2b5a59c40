"""What `emergence inspect` reports about a data stream, in a form that JSON can hold."""

from typing import Any

import numpy as np

from emergence.datamodules.examples import IGNORED
from emergence.datamodules.statistics import measure_windows, sample_windows, sentence_lengths
from emergence.datamodules.stream import Stream

COMMONEST = 8
ORACLE_TOKENS = 1 << 15
ORACLE_PROBABILITIES = 1 << 24
FEWEST_ORACLE_WINDOWS = 8


def describe(stream: Stream, tokens: int, samples: int) -> dict[str, Any]:
    """The language's own report, if any, and statistics of about `tokens` training tokens."""
    language = stream.language
    report = language.report() if hasattr(language, "report") else {}
    windows = sample_windows(stream, tokens)
    counts = np.bincount(windows.tokens.ravel(), minlength=len(language.vocabulary))
    counts[list(language.special)] = 0
    commonest = [word for word in np.argsort(-counts, kind="stable")[:COMMONEST] if counts[word]]
    lengths = sentence_lengths(windows)
    shares = [0, 0.5, 0.95, 1]
    spread = np.quantile(lengths, shares, method="inverted_cdf") if len(lengths) else lengths
    return {
        "language": type(language).__name__,
        "control": stream.control,
        "vocabulary": len(language.vocabulary),
        "context": language.context,
        "windows": len(windows.tokens),
        "report": report,
        "samples": [language.show(window) for window in windows.tokens[:samples]],
        "statistics": measure_windows(stream, windows),
        "sentence_lengths": dict(
            zip(
                ("shortest", "median", "95th_percentile", "longest"), map(int, spread), strict=False
            )
        ),
        "commonest": [
            [language.vocabulary[word], float(counts[word] / counts.sum())] for word in commonest
        ],
    }


def oracle_losses(stream: Stream) -> dict[str, dict[str, float | bool]]:
    """Each oracle's held-out loss in nats per target, with its standard error over windows.

    The Bayes-optimal oracle's loss estimates the entropy of the targets given the inputs. The
    result is empty for a control, which the oracles do not describe, and for windows that are too
    large to score.
    """
    language, objective = stream.language, stream.objective
    oracles = language.oracles(objective)
    affordable = ORACLE_PROBABILITIES // (language.context * len(language.vocabulary))
    if not oracles or stream.control or affordable < FEWEST_ORACLE_WINDOWS:
        return {}
    windows = min(affordable, max(FEWEST_ORACLE_WINDOWS, ORACLE_TOKENS // language.context))
    examples = stream.examples("validation", np.arange(windows))
    scored = examples.targets != IGNORED
    losses: dict[str, dict[str, float | bool]] = {}
    for name, predict in oracles.items():
        targets = examples.targets.clip(min=0)[..., None]
        likelihoods = np.take_along_axis(predict(examples), targets, axis=-1)[..., 0]
        # An oracle that gives an observed target probability 0 has no finite loss.
        if scored.any() and likelihoods[scored].all():
            totals, sizes = -np.log(np.where(scored, likelihoods, 1)).sum(1), scored.sum(1)
            loss = totals.sum() / sizes.sum()
            error = np.std(totals - loss * sizes, ddof=1) / sizes.mean() / np.sqrt(windows)
            losses[name] = {
                "loss": float(loss),
                "standard_error": float(error),
                "bayes_optimal": name == language.bayes_optimal(objective),
            }
    return losses
