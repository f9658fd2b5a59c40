"""A paragraph on a report's methods, to paste into a paper."""

from collections.abc import Iterable, Iterator

from emergence.onsets import HOLD, Mechanism, Stages
from emergence.reporting.runs import Condition, Run, counted, shown
from emergence.run.glossary import SOURCES, Meaning, kind_of

MOST_VALUES = 8
_NETWORK = ("layers", "width", "heads", "mlp", "positions")
_TRAINING = {
    "batch size": "data.batch_size",
    "objective": "data.objective",
    "control": "data.control",
    "warm-up steps": "model.warmup",
    "schedule": "model.schedule",
    "gradient clipping": "trainer.gradient_clip_val",
    "precision": "trainer.precision",
}


def methods(conditions: list[Condition], leading: dict[str, Meaning]) -> str:
    """Describe the runs, the metrics, the rule for onsets and the software."""
    runs = [run for each in conditions for run in each.runs]
    parts = (
        _setup(conditions, runs),
        _measures(runs, leading),
        _rule(conditions, leading),
        _software(runs),
    )
    return " ".join(sentence for part in parts for sentence in part)


def _either(values: Iterable[object], word: str = "or") -> str:
    """List the distinct values, as in `1, 2 or 3`."""
    texts = list(dict.fromkeys(f"{v:,}" if type(v) is int else shown(v) for v in values))
    if len(texts) > MOST_VALUES:
        return f"{', '.join(texts[:MOST_VALUES])} {word} {len(texts) - MOST_VALUES} more"
    return f" {word} ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def _setup(conditions: list[Condition], runs: list[Run]) -> Iterator[str]:
    def values(name: str) -> str:
        found = (run.identity.settings.get(name) for run in runs)
        return _either(each for each in found if each is not None)

    def described(holder: str, always: tuple[str, ...] = ()) -> str:
        """A class, with those of its settings that are not the defaults."""
        names = dict.fromkeys(
            name
            for run in runs
            for name, value in run.identity.settings.items()
            if name.rpartition(".")[0] == holder
            and value is not None
            and not name.endswith(".seed")
            and (
                name.rpartition(".")[2] in always
                or shown(value) != shown(run.identity.defaults.get(name))
            )
        )
        own = "; ".join(
            f"{name.rpartition('.')[2].replace('_', ' ')} {values(name)}" for name in names
        )
        return values(holder) + (f" ({own})" if own else "")

    language = described("data.language", ("context",))
    if published := [run.published for run in runs if run.published]:
        yield f"We measured the published weights of {_either(published, 'and')}."
    if not values("model.network"):
        yield f"The data was {language}."
    else:
        steps = _either(sorted(run.last_step for run in runs))
        steps = steps if "more" not in steps else f"up to {max(run.last_step for run in runs):,}"
        network = described("model.network", _NETWORK)
        yield f"We trained the network {network} on the language {language}, for {steps} steps."
        listed = [
            f"{label} {text.replace('_', ' ')}"
            for label, name in _TRAINING.items()
            if (text := values(name))
        ]
        if optimizer := values("model.optimizer") and described("model.optimizer", ("lr",)):
            listed.insert(0, f"optimiser {optimizer}")
        yield f"The settings were: {', '.join(listed)}."
    if len(conditions) > 1:
        titles = _either((f"“{each.title}”" for each in conditions), "and")
        yield f"The {len(conditions)} conditions were {titles}."
    sizes = sorted({len(each.runs) for each in conditions})
    seeds = _either(sorted({run.identity.config["seed_everything"] for run in runs}), "and")
    fewest = f"{sizes[0]} to " if sizes[1:] else ""
    yield f"Each condition had {fewest}{counted(sizes[-1])} (seeds: {seeds})."


def _measures(runs: list[Run], leading: dict[str, Meaning]) -> Iterator[str]:
    told = set()
    for each in leading.values():
        if each.null and each.measures not in told:
            told.add(each.measures)
            yield f"{each.mechanism} was timed by {each.quantity}, whose null was {each.null}."
    kinds = [kind_of(run.definitions, name) for run in runs for name in run.definitions]
    kinds += [str(run.identity.settings.get("data.language")) for run in runs]
    cited: dict[str, list[str]] = {}
    for kind in filter(SOURCES.get, dict.fromkeys(kinds)):
        cited.setdefault(SOURCES[kind], []).append(kind)
    for source, own in cited.items():
        yield f"{_either(own, 'and')} {'are' if own[1:] else 'is'} adapted from {source}."


def _rule(conditions: list[Condition], leading: dict[str, Meaning]) -> Iterator[str]:
    every = [rule for each in conditions for rule in each.rules]
    rules = [rule for rule in every if isinstance(rule, Mechanism) and rule.score in leading]
    if relative := [rule for rule in rules if rule.threshold is None]:
        margin, errors, hold, span = (
            _either(f"{getattr(rule, name):.3g}" for rule in relative)
            for name in ("margin", "errors", "hold", "span")
        )
        yield (
            f"A mechanism counted as emerged once its score exceeded its null by {margin} and by "
            f"{errors} standard errors, for {hold} evaluations or more that spanned a factor of "
            f"{span} in steps. The crossing was interpolated in log steps."
        )
    for rule in dict.fromkeys(rule for rule in rules if rule.threshold is not None):
        yield f"{rule.score} had to exceed {rule.threshold:g} for {rule.hold} evaluations."
    if any(isinstance(rule, Stages) for rule in every):
        yield f"A stage began once its oracle was the nearest at {HOLD} evaluations in a row."
    if every and any(len(each.runs) > 1 for each in conditions):
        yield (
            "Median onsets and their 95% credible intervals are from a log-normal model over "
            "seeds, in which a run with no onset is censored."
        )


def _software(runs: list[Run]) -> Iterator[str]:
    names = dict.fromkeys(name for run in runs for name in run.versions)
    versions = (
        f"{n} {_either(run.versions[n] for run in runs if n in run.versions)}" for n in names
    )
    if names:
        yield f"The runs began under {', '.join(versions)}."
