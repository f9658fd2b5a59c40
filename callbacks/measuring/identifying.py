"""Work out the identity of a run from its config."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lightning import Trainer

from emergence.callbacks.measuring.metric import Metric
from emergence.core.classes import configured_classes, default_settings, is_shipped
from emergence.core.digests import content_digest, digest
from emergence.datamodules.corpus import Corpus
from emergence.datamodules.fingerprints import (
    languages_in,
    plugin_fingerprints,
    windows_fingerprint,
)
from emergence.datamodules.input_files import file_holders, file_settings, is_input, paths_in
from emergence.datamodules.language import Language
from emergence.datamodules.stream import Stream
from emergence.errors import UserError
from emergence.lightning_modules.interventions.intervention import Intervention
from emergence.lightning_modules.language_model import LanguageModel
from emergence.run.definition import Definition
from emergence.run.folder import RunFolder
from emergence.run.identity import Identity, named_settings, tables_digest
from emergence.run.schedule import Schedule

GROUPS = {"data": Corpus, "model": LanguageModel, "analysis": Schedule, "trainer": Trainer}
"""The class whose settings each group of a config holds."""


def identify(config: dict[str, Any], stream: Stream, files_may_be_gone: bool = False) -> Identity:
    """The identity of a config, without the fingerprints that `with_first_windows` adds.

    Args:
        config: The resolved config.
        stream: Its data. A language that has not been restored reads its files now.
        files_may_be_gone: Whether a run has stored what the language read. A missing file's content
            then counts as unknown, and raises no error.
    """
    defaults: dict[str, Any] = {}
    contents: dict[str, str] = {}
    languages = dict(languages_in(stream.language))
    # All the files of one language share a digest, and a corpus's tables are large.
    language_digest = cache(lambda holder: tables_digest(languages[holder].tables))
    for holder, kind, settings in configured_classes(config, GROUPS):
        # A default that is a class has settings of its own, which are recorded with that class.
        plain = {name for name in settings if not _holds_class(settings[name])}
        defaults |= {f"{holder}.{n}": d for n, d in default_settings(kind).items() if n in plain}
    for holder, kind, settings in file_holders(config, GROUPS):
        for setting in file_settings(kind, settings):
            leaves = dict(named_settings(settings[setting], f"{holder}.{setting}"))
            if holder in languages and setting in kind.input_files:  # type: ignore[attr-defined]
                try:
                    contents |= dict.fromkeys(leaves, language_digest(holder))
                except UserError:
                    if not files_may_be_gone or _all_present(kind, settings):
                        raise
                continue
            for name, value in leaves.items():
                paths = [Path(text).expanduser() for text in paths_in(value)]
                if paths and all(is_input(kind, setting, path) for path in paths):
                    contents[name] = digest(*map(_content, paths))
    files = {f"the contents of {path}": _content(Path(path)) for path in _changed_files(config)}
    return Identity(config, defaults, contents, plugin_fingerprints(stream) | files)


def _changed_files(config: dict[str, Any]) -> Iterator[str]:
    """The files that a config's changes name. Parsing has given each its full path."""
    for settings in config.get("changes", {}).values():
        for text in paths_in(list(settings.values())):
            if Path(text).is_absolute() and Path(text).exists():
                yield text


def _holds_class(value: Any) -> bool:
    return isinstance(value, dict) and "class_path" in value


def _all_present(kind: type, settings: dict[str, Any]) -> bool:
    texts = (text for name in file_settings(kind, settings) for text in paths_in(settings[name]))
    return all(Path(text).expanduser().exists() for text in texts)


def _content(path: Path) -> str:
    """A digest of a file or folder. For a run folder, it is the digest of the last snapshot."""
    run = RunFolder(path)
    if path.is_dir() and run.exists():
        snapshots = run.weights_folder().snapshots()
        return content_digest(snapshots[max(snapshots)] if snapshots else path / "run.json")
    return content_digest(path)


def input_paths(config: dict[str, Any]) -> Iterator[str]:
    """The files that a config names, and those that define its plug-ins."""
    yield from _changed_files(config)
    for _, kind, settings in file_holders(config, GROUPS):
        source = getattr(sys.modules[kind.__module__], "__file__", None)
        if source and not is_shipped(kind) and issubclass(kind, Language | Metric | Intervention):
            yield source
        for setting in file_settings(kind, settings):
            texts = paths_in(settings[setting])
            yield from (text for text in texts if is_input(kind, setting, Path(text)))


def with_first_windows(identity: Identity, stream: Stream) -> Identity:
    """Add the fingerprint of the first training windows, which needs the grammar to be built."""
    samples = {**identity.samples, "the first windows": windows_fingerprint(stream)}
    for step, later in stream.later_streams.items() if isinstance(stream, Corpus) else ():
        samples[f"the windows from step {step}"] = windows_fingerprint(later)
    return replace(identity, samples=samples)


def define_metrics(identity: Identity, metrics: Mapping[str, Metric]) -> dict[str, Definition]:
    """The definition of each metric in a config, by its name."""
    return {
        name: Definition.within(identity, name, metric.version, metric.stride, _about(type(metric)))
        for name, metric in metrics.items()
    }


def _about(kind: type) -> str:
    """The first paragraph of a plug-in's docstring; empty for one of our own classes."""
    text = " ".join((kind.__doc__ or "").split("\n\n")[0].split())
    # A dataclass without a docstring gets its signature as one.
    return "" if is_shipped(kind) or text.startswith(f"{kind.__name__}(") else text
