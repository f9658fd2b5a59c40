"""The table of onsets that is printed at the end of a run."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

from emergence.core.arrays import load_arrays
from emergence.errors import DamagedError
from emergence.onsets import Onset, Stages, timed_scores
from emergence.run.folder import RunFolder
from emergence.run.glossary import headlines, meanings
from emergence.run.measurements import HEADS
from emergence.run.reading import Run, read_run

MOST_HEADS = 4


def _heads(folder: RunFolder, onset: Onset) -> str:
    """The heads behind a score, as `layer.head`, at the first evaluation after its onset."""
    if onset.step is None or onset.between is None:
        return ""
    metric, _, score = onset.name.partition("/")
    with suppress(DamagedError):  # The scores themselves are in metrics.csv.
        for heads in load_arrays(folder.arrays(metric, onset.between[1]), [HEADS + score]).values():
            names = [f"{layer}.{head}" for layer, head in heads.tolist()]
            return " ".join(names[:MOST_HEADS] + ["..."] * (len(names) > MOST_HEADS))
    return ""


def _cells(folder: RunFolder, onset: Onset, tokens_per_step: float) -> dict[str, str]:
    tokens = onset.step * tokens_per_step if onset.step is not None and tokens_per_step else None
    notes = [onset.status, onset.caveat, "still rising" if onset.rising else None]
    return {
        "score": onset.name,
        "onset (step)": _number(onset.step),
        "between": " and ".join(map(_number, onset.between))
        if onset.step and onset.between
        else "",
        "tokens": _number(tokens),
        "published level": _number(onset.published),
        "knot": _number(onset.knot),
        "head": _heads(folder, onset),
        "status": "; ".join(filter(None, notes)),
    }


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"


def stages_in_words(rule: Stages, steps: Sequence[float | None]) -> str:
    """Say from which step each of a rule's oracles was the nearest."""
    begun = sorted(
        (step, name) for step, name in zip(steps, rule.names, strict=True) if step is not None
    )
    stages = ", then ".join(f"{name} from step {step:,.0f}" for step, name in begun)
    return f"Nearest oracle: {stages or 'none for long enough'}"


def _summary(folder: RunFolder, run: Run) -> Iterator[str]:
    """A line for each headline mechanism, and one for each set of stages."""
    words = meanings(run.definitions, (s for s in timed_scores(run.rules) if s in run.onsets))
    for score in headlines(words):
        onset = run.onsets[score]
        outcome = onset.status
        if onset.step is not None and not onset.fault:
            head = _heads(folder, onset)
            outcome = outcome.replace(
                "emerged", f"emerged at step {onset.step:,.0f}" + f" (head {head})" * bool(head)
            )
        yield f"{words[score].mechanism}: {outcome}"
    for rule in run.rules:
        if isinstance(rule, Stages) and any(stages := list(map(run.onsets.get, rule.onset_names))):
            yield stages_in_words(rule, [each.step if each else None for each in stages])


def onset_table(folder: RunFolder) -> str:
    """Sum up each mechanism, list every timed score, and say how to open TensorBoard."""
    run = read_run(folder, folder.path.name, [])
    cells = [_cells(folder, onset, run.tokens_per_step) for onset in run.onsets.values()]
    lines = []
    if cells:
        lines += [*_summary(folder, run), ""]
        titles = [title for title in cells[0] if any(row[title] for row in cells)]
        rows = [titles, *([row[title] for title in titles] for row in cells)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, *numbers, status in rows:
            lines.append(
                "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), status])
            )
    lines += [f"Warning: {each}." for each in folder.repeated_weights()]
    return "\n".join(["", *lines, "", f"emergence watch {shlex.quote(str(folder.path))}"])
