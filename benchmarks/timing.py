"""Side-by-side timing. Turns alternate, so that a machine whose speed drifts favours neither."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

TURN_SECONDS = 0.4
TURNS = 7


@dataclass(frozen=True)
class Result:
    """A ratio from each turn, and what else was seen."""

    ratios: list[float]
    detail: str

    @property
    def ratio(self) -> float:
        return median(self.ratios)


def seconds(call: Callable[[], object]) -> float:
    """The mean time of a call, over one turn."""
    calls, began = 0, time.perf_counter()
    while not calls or time.perf_counter() - began < TURN_SECONDS:
        call()
        calls += 1
    return (time.perf_counter() - began) / calls


def race(
    name: str, ours: Callable[[], object], theirs: Callable[[], object], turns: int = TURNS
) -> Result:
    """Their time over ours, for equal work. The first call of each is not timed."""
    ours(), theirs()
    times = [(seconds(ours), seconds(theirs)) for _ in range(turns)]
    own, other = (1000 * median(side) for side in zip(*times, strict=True))
    ratios = [slow / quick for quick, slow in times]
    return Result(ratios, f"{name}: {median(ratios):.3g} ({own:.3g} ms against {other:,.4g})")


def fastest(calls: dict[str, Callable[[], object]]) -> str:
    """The name of the quickest of several ways to do one thing. Their first calls are not timed."""
    for call in calls.values():
        call()
    return min(calls, key=lambda name: median(seconds(calls[name]) for _ in range(3)))


def lowest(results: list[Result]) -> Result:
    """The worst of several races, with the details of all."""
    worst = min(results, key=lambda result: result.ratio)
    return Result(worst.ratios, "; ".join(result.detail for result in results))
