"""Snapshots: a model's weights and settings in one safetensors file, with no pickled code."""

import json
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from emergence.core.atomic import replacing
from emergence.core.classes import class_path, describe, require_trusted
from emergence.errors import DamagedError, UserError, require
from emergence.lightning_modules.adapters.huggingface.network import HuggingFace
from emergence.lightning_modules.adapters.huggingface.revisions import Published, locate
from emergence.lightning_modules.interventions.intervention import Intervention
from emergence.lightning_modules.model import Model, seeded
from emergence.run.folder import RunFolder

PACKAGE = "emergence.lightning_modules"


def describe_model(model: Model) -> dict[str, Any]:
    """A model's class and settings, from which `rebuild_model` makes one like it."""
    module, _, name = class_path(type(model)).rpartition(".")
    return {"module": module, "class": name, "settings": model.settings()}


def rebuild_model(description: Mapping[str, Any], trusted: Collection[str] | None = None) -> Model:
    """Build a described model with new weights. `trusted` is as in `require_trusted`."""
    module, name = description["module"], description["class"]
    if module.startswith(f"{PACKAGE}."):  # Format 1 named the file that a class of ours was in.
        module = PACKAGE
    kind = _stored_class(f"{module}.{name}", Model, trusted)
    with seeded(0):
        return kind.from_settings(description["settings"])


def rebuild_intervention(
    description: Mapping[str, Any], trusted: Collection[str] | None = None
) -> Intervention:
    """Build an intervention from what `describe` gave. `trusted` is as in `require_trusted`."""
    kind = _stored_class(description["class_path"], Intervention, trusted)
    return kind(**description["init_args"])


def _stored_class(path: str, base: type, trusted: Collection[str] | None) -> Any:
    require_trusted(path, trusted)
    module, _, name = path.rpartition(".")
    kind = getattr(sys.modules.get(module), name, None)
    require(
        isinstance(kind, type) and issubclass(kind, base),
        f"{path} is not a {base.__name__.lower()}",
    )
    return kind


def save_snapshot(path: Path, model: Model, weights: Mapping[str, Tensor]) -> None:
    """Store weights with the class, settings and interventions of the model they belong to."""
    header = {"model": json.dumps(describe_model(model))}
    if edited := [each for each in model.interventions if each.edits(model)]:
        header["interventions"] = json.dumps(describe(edited))
    # Copy the weights, because safetensors refuses tied weights, which share their memory.
    tensors = {name: weight.to("cpu", copy=True).contiguous() for name, weight in weights.items()}
    with replacing(path) as temporary:
        # Avoid save_file, which makes the file private and hides a full disk in an error of its
        # own.
        temporary.write_bytes(save(tensors, header))


def load_weights(path: Path) -> dict[str, Tensor]:
    """Load the weights in a snapshot."""
    try:
        return load_file(path)
    except SafetensorError as error:
        raise DamagedError(f"{path} is damaged: {error}") from None


def load_interventions(
    path: Path, trusted: Collection[str] | None = None
) -> tuple[Intervention, ...]:
    """Load the interventions whose edits belong to a snapshot's model."""
    with safe_open(path, "pt") as file:
        stored = json.loads(file.metadata().get("interventions", "[]"))
    return tuple(rebuild_intervention(each, trusted) for each in stored)


def load_snapshot(path: Path, trusted: Collection[str] | None = None) -> Model:
    """Load the model in a snapshot, on the CPU and in eval mode."""
    weights = load_weights(path)
    try:
        with safe_open(path, "pt") as file:
            model = rebuild_model(json.loads(file.metadata()["model"]), trusted)
        model.load_state_dict(weights)
        model.interventions = load_interventions(path, trusted)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise DamagedError(f"{path} is damaged: {' '.join(str(error).split())}") from None
    return model.eval()


def load_run(folder: RunFolder, step: int | None, trusted: Collection[str] | None) -> Model:
    """Load a run's model at a step; by default, the last."""
    if published := Published.of(folder):
        step = _choose_step(folder, list(published.revisions), step)
        return HuggingFace.from_pretrained(*published.at(step))
    return load_snapshot(_snapshot(folder, step), trusted)


def _snapshot(folder: RunFolder, step: int | None) -> Path:
    snapshots = folder.weights_folder().snapshots()
    return snapshots[_choose_step(folder, list(snapshots), step)]


def _choose_step(folder: RunFolder, steps: list[int], step: int | None) -> int:
    require(steps, f"{folder.path} has no snapshots")
    require(
        step is None or step in steps,
        f"{folder.path} has no snapshot at step {step}; it has {', '.join(map(str, steps))}",
    )
    return steps[-1] if step is None else step


def load_model(
    source: str | Path,
    step: int | None = None,
    revision: str | None = None,
    into: Model | None = None,
) -> Model:
    """Load a model on the CPU, in eval mode.

    Args:
        source: A run folder, or a Hugging Face name or folder.
        step: For a run, a step that has a snapshot; by default, the last.
        revision: For a Hugging Face model, a branch, tag or commit, or a subfolder.
        into: For a run of your own module, an `Adapter` that takes the weights and is returned.
    """
    folder = RunFolder(source)
    if not folder.exists():
        name, revision = locate(str(source), revision)
        require(step is None, f"{source} is not a run folder, and has no steps; give a revision")
        require(into is None, f"{source} is not a run folder, so into does not apply")
        return HuggingFace.from_pretrained(name, revision)
    require(revision is None, f"{source} is a run folder, and has no revisions; give a step")
    if into is None:
        return load_run(folder, step, None)
    snapshot = _snapshot(folder, step)
    into.load_state_dict(load_weights(snapshot))
    into.interventions = load_interventions(snapshot)
    return into.eval()
