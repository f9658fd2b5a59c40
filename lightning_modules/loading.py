"""Snapshots: a model's weights and settings in one safetensors file, with no pickled code."""

import importlib
import json
import sys
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from emergence.core.atomic import replacing
from emergence.datamodules.examples import Shape
from emergence.errors import UserError, require
from emergence.lightning_modules.adapters.huggingface.network import HuggingFace
from emergence.lightning_modules.adapters.huggingface.revisions import Published, locate
from emergence.lightning_modules.model import Model, seeded
from emergence.run.folder import RunFolder


def save_snapshot(path: Path, model: Model, weights: Mapping[str, Tensor]) -> None:
    """Store weights with the class and settings of the model that they belong to."""
    kind = type(model)
    description = {"module": kind.__module__, "class": kind.__name__, "settings": model.settings()}
    # Copies, because safetensors refuses tied weights, which share their memory.
    tensors = {name: weight.to("cpu", copy=True).contiguous() for name, weight in weights.items()}
    with replacing(path) as temporary:
        # Not save_file, which makes the file private and hides a full disk in an error of its own.
        temporary.write_bytes(save(tensors, {"model": json.dumps(description)}))


def load_snapshot(path: Path) -> Model:
    """The model in a snapshot, on the CPU and in eval mode."""
    try:
        with safe_open(path, "pt") as file:
            description = json.loads(file.metadata()["model"])
    except SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}") from None
    module, name, settings = description["module"], description["class"], description["settings"]
    # Importing runs code, so a file from elsewhere does not get to choose what is imported.
    if module.startswith("emergence.lightning_modules."):
        module = "emergence.lightning_modules"  # our classes keep their names when files move
    require(
        module in sys.modules,
        f"{path} holds a {module}.{name}; import {module} first, if you trust it",
    )
    kind = getattr(importlib.import_module(module), name, None)
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise UserError(f"{path} names {module}.{name}, which is not a model")
    with seeded(0):
        model = kind(**{**settings, "shape": Shape(**settings["shape"])})
    model.load_state_dict(load_file(path))
    return model.eval()


def load_model(source: str | Path, step: int | None = None, revision: str | None = None) -> Model:
    """A model on the CPU, in eval mode.

    Args:
        source: A run folder, or a Hugging Face name or folder.
        step: Of a run: one that has a snapshot; by default, the last.
        revision: Of a Hugging Face model: a branch, tag or commit, or a subfolder.
    """
    folder = RunFolder(source)
    if not folder.exists():
        name, revision = locate(str(source), revision)
        require(step is None, f"{source} is not a run folder, and has no steps; give a revision")
        return HuggingFace.from_pretrained(name, revision)
    require(revision is None, f"{source} is a run folder, and has no revisions; give a step")
    published = Published.of(folder)
    steps = list(published.revisions) if published else folder.snapshot_steps()
    require(steps, f"{source} has no snapshots")
    require(
        step is None or step in steps,
        f"{source} has no snapshot at step {step}; it has {', '.join(map(str, steps))}",
    )
    step = steps[-1] if step is None else step
    if published:
        return HuggingFace.from_pretrained(*published.at(step))
    return load_snapshot(folder.snapshot(step))
