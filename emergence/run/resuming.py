"""Whether a command may go on with the run that a folder already holds."""

import copy
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from emergence.core.settings import fill_seeds, flatten
from emergence.errors import require
from emergence.run.checkpoints import Checkpoint
from emergence.run.folder import RunFolder

EXEMPT = (
    "run_dir",
    "seed_everything",  # compared through the three seeds that it sets
    "checkpoint",
    "stop",
    "analysis.figures",
    "data.workers",
    "model.compile",
    "trainer.accelerator",
    "trainer.accumulate_grad_batches",
    "trainer.devices",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
    "trainer.logger",
    "trainer.max_time",
    "trainer.num_nodes",
    "trainer.profiler",
    "trainer.strategy",
)
"""Settings that say how a run is carried out, and not what it computes."""

MAX_IDLE_STARTS = 5


def deciding_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The settings on which the result depends, under dotted names."""
    config = copy.deepcopy(config)
    fill_seeds(config, config["seed_everything"])
    return {
        name.replace(".init_args", ""): value
        for name, value in flatten(config)
        if value not in (None, {}) and not f"{name}.".startswith(tuple(f"{e}." for e in EXEMPT))
    }


def is_finished(folder: RunFolder, config: dict[str, Any]) -> bool:
    """Whether the folder's run has ended where this config would end it."""
    if not folder.exists() or (record := folder.record())["status"] != "finished":
        return False
    if record["step"] >= config["trainer"]["max_steps"]:
        return True
    kept = folder.config()
    return record["step"] < kept["trainer"]["max_steps"] and kept["stop"] == config["stop"]


def check_same_config(folder: RunFolder, config: dict[str, Any]) -> None:
    """Refuse a config that would give another result than the folder's."""
    old, new = deciding_settings(folder.config()), deciding_settings(config)
    steps = "trainer.max_steps"
    if new["model.schedule"] == "constant" and new[steps] > old[steps]:
        old[steps] = new[steps]
    changes = [
        f"{name} was {old.get(name)} and is now {new.get(name)}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    more = f"; and {len(changes) - 8} more" if len(changes) > 8 else ""
    require(
        not changes,
        f"{folder.path} holds a run with other settings ({'; '.join(changes[:8])}{more}); "
        "choose another --run_dir",
    )


def check_same_draw(
    source: RunFolder, config: dict[str, Any], tables: Mapping[str, np.ndarray]
) -> None:
    """Refuse weights that learned another draw of this language, unless its seed was chosen."""
    kept, language = source.config(), config["data"]["language"]
    unseeded = language.get("init_args", {}).get("seed", 0) is None
    if unseeded and language["class_path"] == kept["data"]["language"]["class_path"]:
        seed, theirs = deciding_settings(kept)["data.language.seed"], source.language()
        require(
            seed == config["seed_everything"]
            or all(np.array_equal(table, theirs.get(name, ())) for name, table in tables.items()),
            f"model.init_from: {source.path} learned the grammar of seed {seed}, and this run "
            f"would draw another; give --data.language.seed {seed}, or another if that is meant",
        )


def check_can_load(folder: RunFolder, checkpoint: Checkpoint, zero_stage: int, ranks: int) -> None:
    """Refuse a checkpoint that this strategy cannot read: ZeRO shards fit one layout only."""
    if checkpoint.zero_stage:
        fits = (checkpoint.zero_stage, checkpoint.ranks) == (zero_stage, ranks)
        how = f"--config strategy/zero{checkpoint.zero_stage} on {checkpoint.ranks} rank(s)"
    else:
        fits, how = not zero_stage, "no DeepSpeed, on any number of ranks"
    require(
        fits,
        f"the checkpoint in {folder.path} can only be resumed with {how}; do that, or start a new "
        f"run from its weights with --model.init_from {folder.path} and another --run_dir",
    )


def count_start(folder: RunFolder, step: int) -> None:
    """Refuse a SLURM job that keeps being requeued without getting past one step."""
    job, before = os.environ.get("SLURM_JOB_ID"), folder.record().get("starts", {})
    again = job is not None and (before.get("job"), before.get("step")) == (job, step)
    count = before["count"] + 1 if again else 1
    if count > MAX_IDLE_STARTS:
        folder.update(status="failed", starts={})
    require(
        count <= MAX_IDLE_STARTS,
        f"job {job} has started {MAX_IDLE_STARTS} times from step {step} without saving a later "
        "one; read its log for the cause, or ask for more time, and submit it again",
    )
    folder.update(starts={"job": job, "step": step, "count": count})
