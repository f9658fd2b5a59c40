"""Say in a few sentences what a report's numbers show."""

from collections.abc import Iterator

from emergence.onsets import Stages
from emergence.reporting.estimates import Emergence, in_words
from emergence.reporting.runs import counted
from emergence.reporting.sheets import Found, Sheet
from emergence.reporting.verdicts import Verdict
from emergence.run.glossary import Meaning
from emergence.run.onset_table import stages_in_words

MOST_SENTENCES = 4
MOST_CONDITIONS = 4


def onset_in_words(each: Emergence) -> str:
    """One condition's result, as in `emerged in 4 of 4 runs, at step 412 (95% interval ...)`."""
    if len(each.onsets) == 1:
        (onset,) = each.onsets.values()
        if onset.step is None or onset.fault:
            return (
                onset.status
                if onset.fault or onset.unconfirmed
                else f"had not emerged by step {onset.last_step:,}"
            )
        faded = "" if onset.faded is None else f", and faded at step {onset.faded:,}"
        return f"emerged at step {onset.step:,.0f} in the one run{faded}"
    if not each.sound:
        return "could not be timed"
    if not each.found:
        late = each.counts["unconfirmed"]
        caveat = f", although {late} crossed too late to confirm" if late else ""
        return f"emerged in none of {counted(len(each.sound))}{caveat}"
    text = f"emerged in {len(each.found)} of {counted(len(each.sound))}"
    if each.step is not None:
        text += f", at a median step of {each.step:,.0f}"
    if interval := in_words(each.interval):
        text += f" (95% interval: {interval})"
    text += ", and the seeds split into two groups" * bool(each.split)
    return text + (f", and later faded in {each.counts['faded']}" if each.counts["faded"] else "")


def findings(found: Found, leading: dict[str, Meaning], verdicts: list[Verdict]) -> list[str]:
    """The sentences that a report opens with. `leading` holds its headline scores."""
    having = {s: [own[s] for own in found.values() if s in own] for s in leading}
    emerged = [score for score, own in having.items() if any(each.found for each in own)]
    sentences = [_summary(leading[s].mechanism, having[s], len(found)) for s in emerged]
    if len(sentences) > MOST_SENTENCES:
        rest = "; ".join(leading[score].mechanism for score in emerged[MOST_SENTENCES:])
        sentences[MOST_SENTENCES:] = [f"Also emerged in some runs: {rest}."]
    if absent := [leading[s].mechanism for s, own in having.items() if own and s not in emerged]:
        sentences.append(f"No run has a confirmed onset of: {'; '.join(absent)}.")
    return [*sentences, *_stages(found), *map(_verdict, verdicts[:MOST_SENTENCES])]


def _summary(mechanism: str, own: list[Emergence], conditions: int) -> str:
    if conditions == 1:
        return f"{mechanism}: {onset_in_words(own[0])}."
    if len(own) <= MOST_CONDITIONS:
        parts = (f"With {each.condition.title}, it {onset_in_words(each)}." for each in own)
        return f"{mechanism}. {' '.join(parts)}"
    runs, emerged = sum(len(each.sound) for each in own), sum(len(each.found) for each in own)
    where = f"{sum(bool(each.found) for each in own)} of {len(own)} conditions"
    text = f"{mechanism}: emerged in {emerged} of {counted(runs)}, in {where}"
    if faded := sum(each.counts["faded"] for each in own):
        text += f", and later faded in {faded} of those runs"
    timed = sorted(
        (each for each in own if each.step and each.mostly), key=lambda each: each.step or 0
    )
    ends = zip(
        ("earliest" if timed[1:] else "only", "latest"), timed[:1] + timed[1:][-1:], strict=False
    )
    return f"{text}." + "".join(
        f" The {end} median onset is step {each.step:,.0f}, with {each.condition.title}."
        for end, each in ends
    )


def _stages(found: Found) -> Iterator[str]:
    if len(found) == 1:
        ((condition, own),) = found.items()
        for rule in (rule for rule in condition.rules if isinstance(rule, Stages)):
            stages = map(own.get, rule.onset_names)
            yield f"{stages_in_words(rule, [each.step if each else None for each in stages])}."


def _verdict(verdict: Verdict) -> str:
    own, estimate = verdict.comparison, verdict.estimate
    text = f"The comparison “{verdict.name.replace('_', ' ')}”"
    if not verdict.seeds:
        return f"{text} is {verdict.status}."
    numbers = "" if estimate.value is None else f" is {estimate.value:.3g}"
    if None not in (estimate.low, estimate.high):
        numbers += (
            f"{',' if numbers else ' lies'} between {estimate.low:.3g} and {estimate.high:.3g}"
        )
    elif estimate.low is not None or estimate.high is not None:
        bound = (
            f"at most {estimate.high:.3g}"
            if estimate.low is None
            else f"at least {estimate.low:.3g}"
        )
        numbers += f"{',' if numbers else ' is'} {bound}"
    quantity = f": the {verdict.quantity.partition(':')[0]}{numbers}" if numbers else ""
    late = "" if own.planned else " It was written after some of its runs had finished."
    # A side with nothing to be compared against is compared with the expected value.
    than = (
        f" than {own.expected:g}"
        if verdict.status in ("higher", "lower") and not own.against
        else ""
    )
    return f"{text} comes out {verdict.status}{than} with {verdict.seeds} seeds{quantity}.{late}"


def onset_summary(own: list[Emergence]) -> Sheet:
    """A short table of one mechanism's onset in each condition."""
    rows = [
        {
            "condition": each.condition.title,
            "emerged": f"{len(each.found)} of {len(each.sound)}",
            "median onset (step)": each.step,
            "95% interval": in_words(each.interval),
            "note": each.note,
        }
        for each in own
    ]
    return Sheet("", "", "", rows)
