"""Standard errors of scores over the examples that they were measured on."""

from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from emergence.run.summary import Summary

REFITS = 7
"""How many times a metric fits again to resampled data, for the error that its fit adds."""


def ratio(totals: Tensor, counts: Tensor) -> tuple[float, Tensor]:
    """`totals.sum() / counts.sum()`, and each example's influence on it, by the delta method.

    The first axis of both is the example. A window's positions are not independent, so each window
    counts as one sample.
    """
    totals, counts = (each.double().reshape(len(each), -1).sum(1) for each in (totals, counts))
    value = totals.sum() / counts.sum()
    return float(value), (totals - value * counts) / counts.mean()


def error_of_mean(values: Tensor) -> float:
    """The standard error of a mean, which is NaN for fewer than two values."""
    return float(values.std() / len(values) ** 0.5) if len(values) > 1 else np.nan


def ratio_error(totals: Tensor, counts: Tensor) -> float:
    """The standard error of a `ratio`."""
    return error_of_mean(ratio(totals, counts)[1])


class _Resampled(Mapping[str, Tensor]):
    """Resampled rows. A tensor is indexed only when it is read, since some are whole pictures."""

    def __init__(self, rows: Mapping[str, Tensor], indices: np.ndarray) -> None:
        self._rows, self._indices = rows, torch.as_tensor(indices)

    def __getitem__(self, name: str) -> Tensor:
        return self._rows[name].index_select(0, self._indices)

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


def standard_errors(
    summary: Summary,
    score: Callable[[Mapping[str, Tensor]], Summary],
    rows: Mapping[str, Tensor],
    timed: Collection[str],
    resamples: int,
) -> dict[str, float]:
    """The standard errors of the scalars that have a null and no error yet.

    If a scalar changes when the examples are merely shuffled, it pairs the rows with data outside
    them. Resampling would give it a wrong standard error, so it gets none.

    Args:
        summary: The results of `rows`.
        score: Computes the scalars and nulls of some rows, choosing any best head or layer anew.
        rows: Tensors whose first axis is the example.
        timed: The scalars whose error is that of the scalar less its null.
        resamples: How many resamples of the examples to draw.
    """

    def value(found: Summary, name: str) -> float:
        null = found.nulls.get(name, np.nan) if name in timed else 0
        return found.scalars.get(name, np.nan) - null

    def variance(summaries: list[Summary], name: str) -> float:
        values = np.array([value(each, name) for each in summaries], dtype=float)
        values = values[np.isfinite(values)]
        return float(values.var(ddof=1)) if len(values) > 1 else np.nan

    names = [n for n in summary.scalars if n in summary.nulls and n not in summary.errors]
    count, *others = {len(tensor) for tensor in rows.values()}
    if others or count < 2 or not names or not resamples:
        return {}
    rng = np.random.default_rng(0)
    order = rng.permutation(count)
    shuffled = score(_Resampled(rows, np.roll(order, 1)[order.argsort()]))  # no row stays in place
    draws = [score(_Resampled(rows, each)) for each in rng.integers(count, size=(resamples, count))]
    errors = {}
    for name in names:
        if np.isclose(value(shuffled, name), value(summary, name), rtol=1e-4, atol=1e-6):
            total = variance(draws, name)
            if any(name in each.scalars for each in summary.refits):
                total = (1 - summary.coverage) * total + variance([summary, *summary.refits], name)
            errors[name] = total**0.5
    return errors
