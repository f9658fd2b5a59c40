"""Group the runs that are one experiment apart from their seeds."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from emergence.run.definition import LOADER_SETTINGS, metric_config
from emergence.run.identity import LENGTHS, Settings, comparable, is_seed
from emergence.run.reading import Run

Details = dict[str, frozenset[tuple[str, Hashable]]]
"""Settings that only some runs of an experiment may have recorded, such as an added metric's."""


def pool(runs: Sequence[Run]) -> list[list[Run]]:
    """Group the runs by experiment, and fill in each run's `settings` and `seeds`.

    No two groups have the same settings.
    """
    all_settings = comparable([run.identity for run in runs])
    details = _metric_details(runs, all_settings)
    varied = _varied(details)
    experiments: dict[frozenset, list[int]] = defaultdict(list)
    seeds = []
    for index, (run, settings) in enumerate(zip(runs, all_settings, strict=True)):
        seeds.append({name: settings.pop(name) for name in sorted(settings) if is_seed(name)})
        if run.published:  # Its config holds only the data and the metrics.
            settings["model"] = run.published
        if run.identity.extensible:
            for name in LENGTHS:  # A longer run is then the same run, continued.
                settings.pop(name, None)
        for name, fingerprint in run.identity.plugins.items():
            details[index][name] = frozenset([("data.language.fingerprint", fingerprint)])
        experiments[frozenset(settings.items())].append(index)

    labelled = _with_file_names(runs, [all_settings[each[0]] for each in experiments.values()])
    groups = []
    for settings, members in zip(labelled, experiments.values(), strict=True):
        shown = varied | _varied([details[index] for index in members])
        for known, group in _split(members, details):
            labels = dict(item for name in sorted(shown) for item in sorted(known.get(name, ())))
            groups.append(
                [replace(runs[i], settings=settings | labels, seeds=seeds[i]) for i in group]
            )
    return groups


def _metric_details(runs: Sequence[Run], settings: list[Settings]) -> list[Details]:
    """Each metric's version, and those of its settings that the run's config does not give."""
    details: list[Details] = [{} for _ in runs]
    added = []
    for index, run in enumerate(runs):
        config = run.identity.config
        for name, definition in run.definitions.items():
            if "@" in name:
                continue
            details[index][name] = frozenset([(f"metrics.{name}.version", definition.version)])
            own = name in (config.get("metrics") or {})
            if not own or definition.identity.config != metric_config(config, name):
                added.append((index, name, definition.identity))
    identities = [identity for *_, identity in added]
    filled = comparable([*identities, *(run.identity for run in runs)]) if added else []
    for (index, name, _), own_settings in zip(added, filled, strict=False):
        skipped = {f"metrics.{name}.stride", *(f"data.{key}" for key in LOADER_SETTINGS)}
        names = own_settings.keys() | {key for key in settings[index] if key.startswith("data.")}
        details[index][name] |= {
            (f"metrics.{name}.{key}" if key.startswith("data.") else key, own_settings.get(key))
            for key in names - skipped
            if not is_seed(key) and own_settings.get(key) != settings[index].get(key)
        }
    return details


def _varied(details: Sequence[Details]) -> set[str]:
    """The names under which the runs have recorded different things."""
    counts = Counter(name for name, _ in {item for each in details for item in each.items()})
    return {name for name, count in counts.items() if count > 1}


def conflict(first: Mapping, second: Mapping) -> bool:
    """Whether the two mappings have different values under any name that they share."""
    return any(second.get(name, value) != value for name, value in first.items())


def _split(members: list[int], details: list[Details]) -> list[tuple[Details, list[int]]]:
    """Split runs whose details conflict. A run that would fit several groups joins none of them."""
    alike: dict[frozenset, list[int]] = defaultdict(list)
    for index in members:
        alike[frozenset(details[index].items())].append(index)
    groups: list[tuple[Details, list[int]]] = []
    for items in sorted(alike, key=len, reverse=True):
        fitting = [group for group in groups if not conflict(group[0], dict(items))]
        if len(fitting) == 1:
            fitting[0][0].update(items)
            fitting[0][1].extend(alike[items])
        else:
            groups.append((dict(items), alike[items]))
    return groups


def _with_file_names(runs: Sequence[Run], experiments: list[Settings]) -> list[Settings]:
    """Replace each file's digest by its name. Show both where the name would hide a difference."""
    paths: dict[tuple[str, Hashable], Hashable] = {}
    for run in runs:
        for name, content in run.identity.contents.items():
            paths.setdefault((name, content), run.identity.settings.get(name))
    base_names = Counter(map(_base_name, set(paths.values())))
    labels = {
        file: _base_name(path) if base_names[_base_name(path)] == 1 else _comma_separated(path)
        for file, path in paths.items()
    }

    def labelled(settings: Settings, with_digests: bool) -> Settings:
        files = {
            name: f"{labels[name, value]} ({str(value)[:6]})"
            if with_digests
            else labels[name, value]
            for name, value in settings.items()
            if (name, value) in labels
        }
        return settings | files

    plain = [frozenset(labelled(settings, False).items()) for settings in experiments]
    counts = Counter(plain)
    return [labelled(each, counts[key] > 1) for each, key in zip(experiments, plain, strict=True)]


def _base_name(path: Hashable) -> str:
    return _comma_separated(tuple(PurePath(str(each)).name for each in _listed(path)))


def _comma_separated(path: Hashable) -> str:
    return ", ".join(map(str, _listed(path)))


def _listed(path: Hashable) -> tuple:
    return path if isinstance(path, tuple) else (path,)


def without_repeats(group: list[Run]) -> tuple[list[Run], dict[str, str]]:
    """Keep one run for each choice of seeds, and map each left-out run to the run that it repeats.

    Two runs of the same settings and seeds are one sample, and would narrow every interval. What
    `analyze` wrote to another folder is joined to the run that it measured.
    """
    by_seeds: dict[tuple, list[Run]] = defaultdict(list)
    repeats = {}
    for run in sorted(group, key=lambda run: (run.is_analysis, -run.last_step)):
        kept = by_seeds[tuple(run.seeds.items())]
        same = (
            index
            for index, other in enumerate(kept)
            if not conflict(other.identity.samples, run.identity.samples)
        )
        if (place := next(same, None)) is None:
            kept.append(run)
        elif run.is_analysis:
            kept[place] = _with_analysis(kept[place], run)
        else:
            repeats[run.name] = kept[place].name
    runs = [run for kept in by_seeds.values() for run in kept]
    return sorted(runs, key=lambda run: run.name), repeats


def _with_analysis(run: Run, analysis: Run) -> Run:
    rules = list(dict.fromkeys(run.rules + analysis.rules))
    curves, onsets = {**analysis.curves, **run.curves}, {**analysis.onsets, **run.onsets}
    return replace(run, rules=rules, curves=curves, onsets=onsets)
