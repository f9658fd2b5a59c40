"""Turn a fork's overrides into arguments of `emergence fit` that apply them from a given step."""

from collections.abc import Collection

from emergence.config.arguments import as_text
from emergence.core.changes import is_changeable, plain_name
from emergence.core.settings import flatten
from emergence.core.yaml_files import load_yaml
from emergence.errors import require


def from_step(step: int, overrides: list[str], interventions: Collection[str] = ()) -> list[str]:
    """Put the changeable overrides under `changes`, and start new interventions at the step.

    Args:
        step: The step of the fork.
        overrides: Arguments of `emergence fit`, each as `--name=value`.
        interventions: The names of the parent's interventions, which keep their starts.
    """
    arguments, given = [], dict[str, object]()
    for argument in overrides:
        name, _, value = argument.removeprefix("--").partition("=")
        require(name != "config" or "strategy/" in value, f"a fork takes no --config {value}")
        changeable = is_changeable(plain_name(name))
        arguments.append(f"--changes.{step}.{name}={value}" if changeable else argument)
        if name.startswith("interventions."):
            given |= flatten({name: load_yaml(value.encode(), name)})
    named = {plain_name(name) for name, value in given.items() if value is not None}
    for name in dict.fromkeys(each.split(".")[1] for each in sorted(named)):
        if name not in interventions and f"interventions.{name}.start" not in named:
            arguments.append(f"--interventions.{name}.start={step}")
    return arguments


def parent_argument(path: object, step: int) -> str:
    """The argument that has `emergence fit` begin its run from a parent's history."""
    return f"--parent={as_text([str(path), step])}"
