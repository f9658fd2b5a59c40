"""Run folders whose curves have known onsets, made without training."""

import json

import numpy as np
import yaml
from scipy.special import expit, logit

from emergence.onsets import Mechanism
from emergence.run.folder import FORMAT, RunFolder
from emergence.run.table import Row

SCORE = "induction/prefix_matching"


def curves(onsets, last_step=10_000, per_decade=8, rng=None):
    """Each score is 0.1 above its null at its onset, and levels off soon after."""
    steps = np.unique((10 ** (np.arange(6 * per_decade) / per_decade)).round().astype(int))
    steps = np.array([0, *steps[steps < last_step], last_step])
    found = {}
    for name, onset in onsets.items():
        scores = 0.02 + 0.7 * expit(np.log10((steps + 1e-9) / onset) / 0.08 + logit(1 / 7))
        scores += rng.normal(0, 0.005, len(steps)) if rng else 0
        found[name] = dict(zip(steps.tolist(), scores.tolist(), strict=True))
        found[f"{name}/null"] = dict.fromkeys(steps.tolist(), 0.02)
    return found


def write_run(path, onsets, seed, last_step=10_000, status="finished", batch_size=16, **language):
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
    rules = [vars(Mechanism(name)) for name in onsets]
    path.mkdir(parents=True)
    (path / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    record = {"format": FORMAT, "status": status, "step": last_step, "onsets": rules}
    record["identity"] = {"config": config}
    (path / "run.json").write_text(json.dumps(record))
    RunFolder(path).table.append(
        Row(step, step * batch_size * language["context"], name, value)
        for name, curve in curves(onsets, last_step).items()
        for step, value in curve.items()
    )
