"""Settings that change during a run, as plain data: `{step: {dotted name: value}}`."""

import json
from collections.abc import Mapping
from typing import Any

from emergence.core.settings import flatten
from emergence.errors import require

LEARNING_RATE = "model.optimizer.lr"

Timeline = dict[int, dict[str, Any]]


def plain_name(name: str) -> str:
    """A setting's dotted name without the `init_args` that a config may put in it."""
    return name.replace(".init_args", "")


def is_changeable(name: str) -> bool:
    """Whether a setting may change during a run."""
    of_language = name.startswith("data.language.") and not name.endswith(".class_path")
    return of_language or name in ("data.control", LEARNING_RATE)


def read_changes(given: Any, earlier: Timeline | None = None) -> Timeline:
    """Read changes whose settings may be nested, on top of earlier ones. None removes those."""
    if given is None:
        return {}
    example = "such as {200: {data.language.reliability: 0}}"
    require(isinstance(given, Mapping), f"changes must give settings for each step, {example}")
    timeline = {step: dict(settings) for step, settings in (earlier or {}).items()}
    for step, settings in given.items():
        require(
            str(step).isdecimal(),
            f"changes: {step!r} is not a step; give a whole number, {example}",
        )
        require(
            isinstance(settings, Mapping) and settings,
            f"changes: step {step} must have settings, {example}",
        )
        for name, value in flatten(dict(settings)):
            require(
                is_changeable(plain_name(name)),
                f"changes: {name} cannot change during a run; only the settings of data.language, "
                f"data.control and {LEARNING_RATE} can",
            )
            timeline.setdefault(int(step), {})[plain_name(name)] = value
    return {step: dict(sorted(timeline[step].items())) for step in sorted(timeline)}


def describe_change(settings: Mapping[str, Any], link: str = "to") -> str:
    """Put one step's settings into words, such as `reliability to 0`."""

    def text(value: Any) -> str:
        whole = isinstance(value, float) and value.is_integer()
        return value if isinstance(value, str) else json.dumps(int(value) if whole else value)

    return " and ".join(
        f"{name.removeprefix('data.language.')} {link} {text(value)}"
        for name, value in settings.items()
    )


def marked_steps(config: Mapping[str, Any]) -> dict[int, list[str]]:
    """The steps after 0 at which a run's config changes or intervenes, and what happens there."""
    events = [
        (int(step), name) for step, own in (config.get("changes") or {}).items() for name in own
    ]
    for name, each in (config.get("interventions") or {}).items():
        start, end = (each.get("init_args", {}).get(key) for key in ("start", "end"))
        if start != end:
            events += [(start, f"{name} starts"), (end, f"{name} ends")]
    steps = sorted({step for step, _ in events if step})
    return {step: [event for at, event in events if at == step] for step in steps}
