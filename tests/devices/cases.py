"""Every metric, network and intervention, and training itself, as a function of the device."""

import importlib
import inspect
from functools import partial
from pathlib import Path

import numpy as np
import torch

from emergence import callbacks, datamodules, lightning_modules
from emergence.callbacks import Metric, evaluate
from emergence.core.exports import import_all
from emergence.datamodules import Balancer, Documents, FilteredTree, Markov, Stream
from emergence.lightning_modules import Adapter, Inputs, Intervention, Model, Transformer
from emergence.lightning_modules.model import seeded
from tests import trainers
from tests.tiny_hub import CONFIGS, MASKED

TEXT = Stream(Documents(24, 6, 6, 6, 2))
SMALL = {"width": 16, "heads": 2}
POSITIONS = ("learned", "sinusoidal", "rotary", "none", "relative_keys", "offset_bias")
NETWORKS = {
    "Transformer": [(TEXT, {**SMALL, "positions": each}) for each in POSITIONS]
    + [(TEXT, {**SMALL, "mlp": "swiglu", "norm": "rms", "tied": True})]
    + [(Stream(FilteredTree(depth=3), "root"), {**SMALL, "causal": False, "pre_norm": False})],
    "Lstm": [(TEXT, {"width": 16})],
    "Adapter": [(TEXT, {})],
    "HuggingFace": [
        (Stream(TEXT.language, "masked" if name in MASKED else "next_token"), {"config": config})
        for name, config in CONFIGS.items()
    ],
    "BeliefNetwork": [(Stream(FilteredTree(depth=3), "masked"), {})],
    "BigramCounter": [(Stream(Markov(context=16)), {})],
    "BracketReader": [(Stream(Balancer(), "root"), {})],
    "MinimalModel": [(Stream(Markov(context=16)), {})],
}
INTERVENTIONS = {
    "Clamp": [{"pattern": each} for each in ("previous_token", "self", "uniform")],
    "Forbid": [{}],
    "Freeze": [{"weights": "embedding"}],
    "Knockout": [{"layer": 0, "heads": [0]}, {"layer": 0, "output": "mlp"}],
}


def shipped(base):
    """The names of a base class's shipped subclasses."""
    for package in ("callbacks.metrics", "lightning_modules"):
        import_all(f"emergence.{package}")
    found, unseen = set(), [base]
    while unseen:
        unseen += (kind := unseen.pop()).__subclasses__()
        if kind.__module__.startswith("emergence.") and not inspect.isabstract(kind):
            found.add(kind.__name__)
    return sorted(found - {"Intervention", "OnHeads"})


def metric_case(metric):
    """A metric's entry in `tests/cases/`."""
    cases = {}
    for path in Path(__file__).parents[1].glob("cases/*.py"):
        cases |= importlib.import_module(f"tests.cases.{path.stem}").CASES
    assert metric in cases, f"add a case for {metric} under tests/cases/"
    return cases[metric]


def _metric(name, device):
    case = metric_case(name)
    data = dict(case["data"])
    given = data.pop("language")
    stream = Stream(getattr(datamodules, given["class_path"])(**given.get("init_args", {})), **data)
    with seeded(0):
        kind = getattr(lightning_modules, case.get("network_class", "Transformer"))
        model = kind(stream.shape, **case["network"]).requires_grad_(False)
    summary = evaluate(getattr(callbacks, name)(**case["metric"]), stream, model.to(device))
    for draw in summary.figures.values():
        draw()
    return {**summary.scalars, **{f"{name}/null": null for name, null in summary.nulls.items()}}


def _network(name, device):
    assert name in NETWORKS, f"add {name} to NETWORKS"
    found = {}
    for number, (stream, settings) in enumerate(NETWORKS[name]):
        with seeded(0):
            if name == "Adapter":
                words = stream.shape.outputs
                model = Adapter(torch.nn.Embedding(words, words), stream.shape)
            else:
                model = getattr(lightning_modules, name)(stream.shape, **settings)
        inputs = Inputs.from_examples(stream.examples("validation", np.arange(3))).to(device)
        model = model.to(device).eval()
        with torch.no_grad():
            found[f"{number}/fused"] = model(inputs).softmax(-1).cpu()
            found[f"{number}/with sites"] = model.run(inputs, model.sites).logits.softmax(-1).cpu()
    return found


def _training(device, interventions=None):
    data, analysis = trainers.corpus(), trainers.analysis()
    module = trainers.module(data, interventions=interventions)
    trainers.trainer(
        analysis,
        max_steps=2,
        limit_val_batches=0,
        accumulate_grad_batches=2,
        **PLACES[device.type](device),
    ).fit(module, data)
    scores = {name: curve[2] for name, curve in analysis.curves.items() if "error" not in name}
    return {name: weight.cpu() for name, weight in module.state_dict().items()} | scores


def _intervention(name, device):
    assert name in INTERVENTIONS, f"add {name} to INTERVENTIONS"
    kind = getattr(lightning_modules, name)
    return {
        f"{number}/{key}": value
        for number, settings in enumerate(INTERVENTIONS[name])
        for key, value in _training(device, {"it": kind(**settings)}).items()
    }


class Careless(Transformer):
    """Makes a tensor without saying on which device, which any second device must catch."""

    def traverse(self, tokens, *rest):
        super().traverse(tokens + torch.zeros(tokens.shape, dtype=torch.long), *rest)


def planted_mismatch(device):
    return {"logits": Careless(TEXT.shape).to(device)(torch.zeros(1, 2).long().to(device)).cpu()}


PLACES = {"cpu": lambda _: {}, "cuda": lambda _: {"accelerator": "cuda", "devices": 1}}
"""The Trainer's options for each type of device."""

CASES = {
    **{f"metric {name}": partial(_metric, name) for name in shipped(Metric)},
    **{f"network {name}": partial(_network, name) for name in shipped(Model)},
    **{f"intervention {name}": partial(_intervention, name) for name in shipped(Intervention)},
    "training": _training,
}


def assert_agree(found, expected, tolerance):
    assert found.keys() == expected.keys() and found
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance, equal_nan=True)
