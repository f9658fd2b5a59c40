"""Check whether a command may resume the run that a folder already holds."""

import os
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from emergence.errors import require
from emergence.run import format1
from emergence.run.checkpoints import Checkpoint
from emergence.run.folder import RunFolder
from emergence.run.identity import LENGTHS, MAX_STEPS, Identity, Settings, same_path, summarise

MAX_IDLE_STARTS = 5
INIT_FROM = "model.init_from"
SCHEDULE = ("analysis.per_decade", "analysis.every")


def is_finished(folder: RunFolder, config: dict[str, Any]) -> bool:
    """Whether the folder's run has ended where this config would end it."""
    if not folder.exists() or (record := folder.record())["status"] != "finished":
        return False
    if record["step"] >= config["trainer"]["max_steps"]:
        return True
    kept, awaited = folder.config(), config["stop"]["after"]
    ended_early = record["step"] < kept["trainer"]["max_steps"]
    return bool(ended_early and awaited and awaited == kept.get("stop", {}).get("after"))


def inherited_settings(kept: Identity, new: Identity, given: Collection[str]) -> Settings:
    """The settings that a command takes over from the run that it continues.

    These are the run's schedule, and the sample sizes that were the defaults when it began. A
    setting that the command gives is never taken over.
    """
    return {
        name: value
        for name, value in kept.settings.items()
        if new.settings.get(name, value) != value
        and name not in given
        and kept.owner(name) == new.owner(name)
        and (
            name in SCHEDULE
            or format1.DEFAULTS.get((str(kept.owner(name)), name.rpartition(".")[2]), ...) == value
        )
    }


def check_same_experiment(folder: RunFolder, new: Identity) -> Identity:
    """Refuse an experiment that differs from the folder's. Return the two identities merged."""
    record, kept = folder.record(), folder.identity()
    require(
        not {"published", "source"} & record.keys(),
        f"{folder.path} holds the results of emergence analyze; choose another --run_dir",
    )
    # The initial weights were read at the start, and their source run may have trained further.
    begun = record["step"] or folder.checkpoints.steps()
    if (
        begun
        and INIT_FROM in kept.contents
        and same_path(*(each.settings.get(INIT_FROM) for each in (kept, new)))
    ):
        new = replace(new, contents=new.contents | {INIT_FROM: kept.contents[INIT_FROM]})
    old_end, end = (each.config["trainer"]["max_steps"] for each in (kept, new))
    # We cannot see the learning-rate schedule of a user's own module, so they may change its
    # length.
    extended = "model.schedule" not in new.settings or (new.extensible and not 0 <= end < old_end)
    differences = kept.differences(new, LENGTHS if extended else [])
    if not differences and record["format"] == 1:
        differences = _edits_in_format_1(folder, kept)
    require(
        not differences,
        f"{folder.path} holds another experiment ({summarise(differences)}); "
        "undo the change, or choose another --run_dir",
    )
    return new.with_records_of(kept)


def _edits_in_format_1(folder: RunFolder, kept: Identity) -> list[str]:
    """Find edits to `config.yaml`, from which a run of format 1 takes its stored settings."""
    first = format1.first_config(folder.tensorboard)
    if first is None:
        return []
    ignored = [name for name in Identity(first).settings if name not in kept.settings]
    if kept.extensible:
        ignored.append(MAX_STEPS)
    return Identity(first).differences(Identity(kept.config), ignored)


def check_nothing_is_erased(folder: RunFolder, step: int, remedy: str) -> None:
    """Refuse to train from the beginning in a folder that holds the results of later steps."""
    reached = max([folder.record()["step"], *folder.snapshot_steps()])
    require(
        step or not reached,
        f"{folder.path} reached step {reached}, and a new start would erase its results; {remedy}",
    )


def check_can_load(folder: RunFolder, checkpoint: Checkpoint, zero_stage: int, ranks: int) -> None:
    """Refuse a checkpoint that this strategy cannot read: ZeRO shards fit one layout only."""
    how = "no DeepSpeed, on any number of ranks"
    if checkpoint.zero_stage:
        how = f"--config strategy/zero{checkpoint.zero_stage} on {checkpoint.ranks} rank(s)"
    require(
        checkpoint.fits(zero_stage, ranks),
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
