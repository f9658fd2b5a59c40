"""Run a sweep as a SLURM job array. The user's own job checks the cells and submits the array."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Any

from emergence.core.atomic import write_text
from emergence.errors import require
from emergence.sweeping.folder import Manifest, SweepFolder

NAME = "emergence-sweep"

INHERITED = {
    "Partition": "--partition",
    "Account": "--account",
    "QOS": "--qos",
    "Reservation": "--reservation",
    "TimeLimit": "--time",
    "CPUs/Task": "--cpus-per-task",
    "CpusPerTres": "--cpus-per-gpu",
    "MemPerTres": "--mem-per-gpu",
    "MinMemoryNode": "--mem",
    "MinMemoryCPU": "--mem-per-cpu",
    "Features": "--constraint",
    "ReqNodeList": "--nodelist",
    "ExcNodeList": "--exclude",
    "TresPerNode": "--gres",
    "TresPerJob": "--gpus",
    "TresPerTask": "--gpus",
}
"""Fields of `scontrol show job`, and the `sbatch` options that request the same resources."""

EXCLUSIVE = {"NO": ["--exclusive"], "USER": ["--exclusive=user"], "MCS": ["--exclusive=mcs"]}
"""The same for the values of the field `OverSubscribe`."""


def _slurm(*words: str) -> str:
    # SLURM would read this job's own variables as requests, and pass them to the array's tasks.
    own = re.compile(r"SLURM_(?!CONF)|CUDA_VISIBLE_DEVICES$")
    environment = {name: value for name, value in os.environ.items() if not own.match(name)}
    done = subprocess.run(words, env=environment, capture_output=True, text=True)
    require(not done.returncode, f"{words[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


def _describe(job: str) -> dict[str, str]:
    fields = re.findall(r"(\S+?)=(\S*)", _slurm("scontrol", "--oneliner", "show", "job", job))
    return dict(reversed(fields))


def same_resources(job: dict[str, str]) -> list[str]:
    """The `sbatch` options that request the same resources as this job has."""
    options = {}
    for name, option in INHERITED.items():
        value = job.get(name, "")
        if name.startswith("Tres"):
            # The format is gres:gpu:a100:2 until SLURM 23.02, then gres/gpu:a100:2 or gres/gpu=2.
            kinds = [part[5:] for part in value.split(",") if part.startswith("gres")]
            value = ",".join(kinds).replace("=", ":")
            if option == "--gpus":
                value = re.sub(r"\bgpu:", "", value)
        elif name.endswith("PerTres"):
            value = re.split("[:=]", value)[-1]
        if value not in ("", "(null)", "N/A"):
            options[option] = value
    # sbatch refuses each of these pairs together. A job shows both, one of them at its default.
    for per_gpu, other in (("--cpus-per-gpu", "--cpus-per-task"), ("--mem-per-gpu", "--mem")):
        if per_gpu in options:
            options.pop(other, None)
    exclusive = EXCLUSIVE.get(job.get("OverSubscribe", ""), [])
    return [f"{option}={value}" for option, value in options.items()] + exclusive


def queued_tasks(manifest: Manifest) -> set[str]:
    """The array tasks that are still queued or running.

    SLURM is not queried for a sweep that has never submitted an array.
    """
    if not any(entry.task for entry in manifest.cells.values()) or not shutil.which("squeue"):
        return set()
    states = "--states=PENDING,RUNNING,SUSPENDED,CONFIGURING,REQUEUED,REQUEUE_HOLD"
    listing = ["squeue", "--all", "--noheader", "--array", f"--name={NAME}", states, "--format=%i"]
    return set(_slurm(*listing).split())


def submit(
    work: list[list[Any]],
    folder: SweepFolder,
    at_once: int,
    options: list[str],
    script: list[str],
    throttle: int,
) -> dict[str, str]:
    """Submit the array, and return the id of each run's task, by the name of the run's folder.

    Args:
        work: The stacks of runs, each a list of `Work`. A run alone is a stack of one.
        folder: The sweep.
        at_once: Stacks in one task. A task gets more if the array would exceed the cluster's limit.
        options: Further options for `sbatch`.
        script: The batch script and its arguments.
        throttle: The most tasks that run at once.
    """
    max_array_size = re.search(r"MaxArraySize\s*= (\d+)", _slurm("scontrol", "show", "config"))
    require(
        max_array_size and int(max_array_size[1]),
        "this cluster has no job arrays; use emergence sweep",
    )
    assert max_array_size is not None
    per_task = at_once * -(-len(work) // (at_once * int(max_array_size[1])))
    tasks = [work[start : start + per_task] for start in range(0, len(work), per_task)]
    plan = folder.work / f"array-{uuid.uuid4().hex[:8]}.json"
    write_text(plan, json.dumps(tasks))
    job = _sbatch(
        *options,
        *(f"--job-name={NAME}", f"--array=0-{len(tasks) - 1}%{throttle}"),
        f"--output={_log_pattern(folder)}/slurm-%A_%a.out",
        *script,
        f"--task={plan}",
    )
    runs = sum(map(len, work))
    print(f"Submitted array {job}: {runs} run(s) in {len(tasks)} task(s), {throttle} at a time.")
    return {
        each.name: f"{job}_{index}"
        for index, task in enumerate(tasks)
        for stack in task
        for each in stack
    }


def submit_sequel(folder: SweepFolder, options: list[str], script: list[str]) -> None:
    """Have the sweep's command run again once its queued tasks have all succeeded."""
    manifest = folder.manifest()
    own = {entry.task for entry in manifest.cells.values()} & queued_tasks(manifest)
    arrays = ":".join(sorted({str(task).partition("_")[0] for task in own}))
    if arrays:
        job = _sbatch(
            *options,
            *(f"--dependency=afterok:{arrays}", "--kill-on-invalid-dep=yes"),
            f"--output={_log_pattern(folder)}/slurm-%j.out",
            *script,
        )
        print(f"Job {job} will go on with the sweep once those runs have finished.")


def _log_pattern(folder: SweepFolder) -> str:
    return str(folder.logs.resolve()).replace("%", "%%")


def _sbatch(*arguments: str) -> str:
    """Submit a job with this job's resources, and return its id."""
    resources = same_resources(_describe(os.environ["SLURM_JOB_ID"]))
    return _slurm("sbatch", *resources, "--parsable", *arguments).strip().partition(";")[0]


def task_work(plan: Path) -> list[list[Any]]:
    """Read the part of the submitted work that belongs to this array task."""
    return json.loads(plan.read_bytes())[int(os.environ["SLURM_ARRAY_TASK_ID"])]


def requeue_unless_cancelled(received: int) -> None:
    """Requeue this task after the time limit's warning, or a preemption that has a grace time."""
    task = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    job = _describe(task)
    preempted = job["JobState"] == "RUNNING" and job.get("PreemptTime", "")[:1].isdigit()
    if received == signal.SIGUSR1 or preempted:
        print(f"Requeueing task {task}.", flush=True)
        _slurm("scontrol", "requeue", task)
        sys.exit()
