"""Standard errors of scores over the examples that they were measured on."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor


def ratio_error(totals: Tensor, counts: Tensor) -> float:
    """The standard error of `totals.sum() / counts.sum()`, with one entry for each example.

    A window's positions are not independent, so each window counts as one sample. The result is NaN
    if there are fewer than two examples.
    """
    if len(totals) < 2:
        return np.nan
    totals, counts = totals.double(), counts.double()
    residuals = totals - totals.sum() / counts.sum() * counts
    return float(residuals.std() / counts.mean() / len(totals) ** 0.5)


class _Resampled(Mapping[str, Tensor]):
    """Resampled rows. A tensor is indexed only when it is read, since some are whole pictures."""

    def __init__(self, rows: Mapping[str, Tensor], indices: np.ndarray) -> None:
        self._rows, self._indices = rows, torch.as_tensor(indices)

    def __getitem__(self, name: str) -> Tensor:
        return self._rows[name][self._indices]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


def bootstrap_errors(
    score: Callable[[Mapping[str, Tensor]], Mapping[str, float]],
    rows: Mapping[str, Tensor],
    found: Mapping[str, float],
    resamples: int,
) -> dict[str, float]:
    """The standard deviation of each score over resamples of the examples.

    If a score changes when the examples are merely shuffled, it pairs the rows with data outside
    them. Resampling would give it a wrong standard error, so it gets none.

    Args:
        score: Computes the scores of some rows, choosing any best head or layer anew.
        rows: Tensors whose first axis is the example.
        found: The scores of `rows` that need an error.
        resamples: How many resamples to draw.
    """
    count, *others = {len(tensor) for tensor in rows.values()}
    if others or count < 2:
        return {}
    rng = np.random.default_rng(0)
    order = rng.permutation(count)
    shuffled = score(_Resampled(rows, np.roll(order, 1)[order.argsort()]))  # no row stays in place
    draws = [score(_Resampled(rows, each)) for each in rng.integers(count, size=(resamples, count))]
    errors = {}
    for name, value in found.items():
        values = np.array([draw.get(name, np.nan) for draw in draws], dtype=float)
        values = values[np.isfinite(values)]
        if len(values) > 1 and np.isclose(shuffled.get(name, np.nan), value, rtol=1e-4, atol=1e-6):
            errors[name] = float(values.std(ddof=1))
    return errors
