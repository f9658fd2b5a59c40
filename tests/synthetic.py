"""Run folders whose curves have known onsets, made without training."""

import json

import numpy as np
import yaml
from scipy.special import expit, logit

from emergence.onsets import Mechanism, find_onsets
from emergence.reporting.estimates import emergences
from emergence.reporting.runs import Condition, Run
from emergence.run.folder import FORMAT, RunFolder
from emergence.run.table import Row

SCORE = "induction/prefix_matching"
NEVER = 1e9


def curves(onsets, last_step=10_000, per_decade=8, rng=None):
    """Each score is 0.1 above its null at its onset, and levels off soon after.

    An onset may be a pair, of which the second is the step from which the score is at its null.
    """
    steps = np.unique((10 ** (np.arange(6 * per_decade) / per_decade)).round().astype(int))
    steps = np.array([0, *steps[steps < last_step], last_step])
    found = {}
    for name, onset in onsets.items():
        start, end = onset if isinstance(onset, tuple) else (onset, np.inf)
        rise = expit(np.log10((steps + 1e-9) / start) / 0.08 + logit(1 / 7))
        scores = 0.02 + 0.7 * rise * (steps < end)
        scores += rng.normal(0, 0.005, len(steps)) if rng else 0
        found[name] = dict(zip(steps.tolist(), scores.tolist(), strict=True))
        found[f"{name}/null"] = dict.fromkeys(steps.tolist(), 0.02)
    return found


def run(name, logged, rules=(), definitions=None):
    """A finished run with these curves, which exists only in memory."""
    onsets = {onset.name: onset for onset in find_onsets(rules, logged)}
    last_step = max(map(max, logged.values()))
    return Run(
        name, "finished", None, definitions or {}, False, last_step, 1, list(rules), logged, onsets
    )


def emergence(steps, runs="run", rule=None, **settings):
    """The score `x` in a condition whose runs have these onsets. `settings` go to `curves`."""
    rules = [rule or Mechanism("x")]
    members = [run(f"{runs}{n}", curves({"x": s}, **settings), rules) for n, s in enumerate(steps)]
    return emergences(Condition({}, members))["x"]


def write_run(
    path,
    onsets,
    seed,
    last_step=10_000,
    status="finished",
    batch_size=16,
    *,
    rules=None,
    logged=None,
    per_decade=8,
    **language,
):
    """Write a run. `rules` has settings of a score's `Mechanism`, and `logged` replaces curves."""
    language = {"context": 64, **language}
    config = {
        "seed_everything": seed,
        "data": {
            "language": {"class_path": "emergence.datamodules.Documents", "init_args": language},
            "batch_size": batch_size,
            "seed": None,
        },
        "model": {"schedule": "constant", "seed": None},
        "trainer": {"max_steps": last_step},
    }
    saved = [vars(Mechanism(name, **(rules or {}).get(name, {}))) for name in onsets]
    path.mkdir(parents=True)
    (path / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    record = {"format": FORMAT, "status": status, "step": last_step, "onsets": saved}
    record["identity"] = {"config": config}
    (path / "run.json").write_text(json.dumps(record))
    RunFolder(path).table.append(
        Row(step, step * batch_size * language["context"], name, value)
        for name, curve in (curves(onsets, last_step, per_decade) | (logged or {})).items()
        for step, value in curve.items()
    )
