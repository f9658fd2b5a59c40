"""What a run says about an onset that it did not confirm."""

from emergence.onsets import HOLD, Mechanism, Onset
from emergence.reporting.runs import Run


def censored_at(onset: Onset) -> int:
    """The step after which an onset that was not confirmed must lie, if there is one at all."""
    return onset.between[0] if onset.between else onset.last_step


def trusted_until(runs: list[Run], name: str) -> list[int | None]:
    """The step at which each run is censored in an estimate; None if its onset was confirmed.

    An unconfirmed run is censored just before its own crossing, so that when it is censored depends
    on its onset. That alone would move every interval late. If there is such a run, no censored run
    is therefore trusted beyond the last step at which it could confirm an onset.
    """
    cautious = any(run.onsets[name].unconfirmed for run in runs)

    def until(run: Run, onset: Onset) -> int:
        step = censored_at(onset)
        return min(step, last_confirmable(run, onset)) if cautious else step

    return [until(run, run.onsets[name]) if run.onsets[name].step is None else None for run in runs]


def last_confirmable(run: Run, onset: Onset) -> int:
    """The last evaluated step by which a crossing would have left the run time to confirm it."""
    rules = (rule for rule in run.rules if isinstance(rule, Mechanism) and rule.score == onset.name)
    rule = next(rules, None)  # A stage has no rule of this kind.
    hold = rule.hold if rule else HOLD
    span = rule.span if rule and rule.threshold is None else 1
    metric = onset.name.partition("/")[0]
    curves = (curve for name, curve in run.curves.items() if name.partition("/")[0] == metric)
    steps = sorted({onset.last_step}.union(*curves))
    early = steps[: max(len(steps) - hold + 1, 0)]
    return max((step for step in early if step * span <= onset.last_step), default=0)
