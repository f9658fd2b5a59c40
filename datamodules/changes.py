"""The data that a run trains on after a change of its settings."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from emergence.datamodules.fingerprints import first_examples
from emergence.datamodules.held_out import variant
from emergence.datamodules.language import Language
from emergence.datamodules.stream import Stream
from emergence.errors import require

LANGUAGE, CONTROL = "data.language.", "data.control"


def changed_stream(stream: Stream, settings: Mapping[str, Any]) -> Stream:
    """Apply the `data.language.*` and `data.control` settings, keeping the sample seed."""
    own = {
        name.removeprefix(LANGUAGE): v for name, v in settings.items() if name.startswith(LANGUAGE)
    }
    language = _changed_language(stream.language, own) if own else stream.language
    require(
        list(language.vocabulary) == list(stream.language.vocabulary),
        "the language would have another vocabulary; a change must keep its words and their order",
    )
    kept = {item.name: getattr(stream, item.name) for item in fields(Stream)}
    kept |= {"language": language, "control": settings.get(CONTROL, stream.control)}
    changed = Stream(**kept)
    require(changed.shape == stream.shape, "the language would have another number of root labels")
    first_examples(changed)  # raises now if the new settings cannot be sampled
    return changed


def _changed_language(language: Language, settings: Mapping[str, Any]) -> Language:
    """Apply settings such as `reliability`, `weights.NAME` or `parts.NAME.reliability`."""
    own: dict[str, Any] = {}
    by_part: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for name, value in settings.items():
        setting, key, inner = [*name.split(".", 2), "", ""][:3]
        entries: Any = getattr(language, setting, None)
        if not key:
            own[setting] = value
        elif isinstance(entries, Mapping) and isinstance(entries.get(key), Language):
            require(inner, f"{name} is a language, of which only the settings can change")
            by_part[setting, key][inner] = value
        else:
            require(
                isinstance(entries, Mapping), f"{type(language).__name__} has no setting {name!r}"
            )
            own[setting] = {**own.get(setting, entries), name.partition(".")[2]: value}
    for (setting, key), inner_settings in by_part.items():
        parts = getattr(language, setting)
        changed = {**parts, key: _changed_language(parts[key], inner_settings)}
        language = replace(language, **{setting: changed})  # type: ignore[type-var]
    return variant(language, own) if own else language
