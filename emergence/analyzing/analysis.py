"""Run `emergence analyze`, once its options have been parsed."""

from argparse import Namespace
from collections.abc import Iterator

import torch

from emergence.analyzing import requests
from emergence.analyzing.backlog import Backlog
from emergence.analyzing.requests import Request
from emergence.analyzing.subjects import PublishedRun, SavedRun, Subject, default_folder
from emergence.callbacks.measuring.recording import Recording
from emergence.config.data import trust
from emergence.core.disk import explaining_full_disk
from emergence.core.gpus import usable_gpus
from emergence.errors import UserError, require
from emergence.lightning_modules.adapters.huggingface.revisions import Published
from emergence.onsets import Mechanism, metric_of
from emergence.run import measurements
from emergence.run.folder import RunFolder
from emergence.run.onset_table import onset_table


def analyze(options: Namespace, arguments: list[str]) -> None:
    """Measure what is missing. `arguments` are the settings of the data and the metrics."""
    device, source = choose_device(options.device), RunFolder(options.source)
    if is_run := source.exists():
        for option in ("revisions", "tokens_per_step"):
            require(
                getattr(options, option) is None,
                f"--{option} is for a Hugging Face model, and {source.path} is a run folder",
            )
        published, folder = Published.of(source), RunFolder(options.run_dir or source.path)
    else:
        published = Published.named(options.source, options.revisions, options.tokens_per_step)
        folder = RunFolder(options.run_dir) if options.run_dir else default_folder(published)
    trust(options.trust)
    remedy = "make room, and the same command does what is left"
    with explaining_full_disk(folder.path, remedy), Recording(folder, training=False) as recording:
        if folder.exists():
            recording.lock()
        if published and not is_run:
            request = requests.for_model(published, arguments)
        else:
            request = requests.for_run(source, arguments, options.trust)
            if problem := source.config_copy_problem():
                print(f"Note: {problem}.")
        subject: Subject
        if published:
            subject = PublishedRun(published, folder, options.drop_downloads)
        else:
            context = requests.run_stream(source, options.trust).language.context
            subject = SavedRun(source, folder, options.trust, context)
        failures, measured = dict[int, str](), False
        for backlog in _backlogs(subject, request, options, renewing=not arguments):
            backlog.work(device, recording.lock)
            failures |= backlog.failures
            measured |= bool(backlog.pending)
    if not measured:
        print("All of this is already measured.")
    if failures:
        for each in folder.repeated_weights() if folder.exists() else ():
            print(f"Warning: {each}.")
        steps = f"nothing was measured at step {', '.join(map(str, failures))}: "
        raise UserError((steps if subject.has_steps else "") + next(iter(failures.values())))
    print(f"The values are in {folder.table.path}.")
    if subject.has_steps:
        print(onset_table(folder))


def _backlogs(
    subject: Subject, request: Request, options: Namespace, renewing: bool
) -> Iterator[Backlog]:
    """Yield the requested work, then a backlog for each metric that `metrics.csv` has lost.

    If `renewing`, the metrics whose nulls have been withdrawn count as requested.
    """
    folder, lost = subject.folder, measurements.find_lost(subject.folder)
    rules = folder.onset_rules() if renewing and folder.exists() else []
    withdrawn = {
        metric_of(rule) for rule in rules if isinstance(rule, Mechanism) and rule.withdrawn
    }
    require(
        request.metrics or lost or withdrawn,
        "there is nothing to measure; add a metric with --metrics.NAME CLASS",
    )
    backlog = Backlog(subject, request, options.steps)
    if lost:
        print(
            f"{folder.table.path} has been cut or deleted. Its measurements are made again from "
            "the snapshots. Any lost training loss is not, but TensorBoard still has it."
        )
    yield backlog
    for name in sorted(withdrawn - request.metrics.keys()):
        again = requests.for_definition(folder, folder.definitions()[name], options.trust)
        yield Backlog(subject, again, options.steps)
    for name, steps in measurements.find_lost(folder).items():
        # The code of a metric's earlier version is gone.
        possible = (
            set(steps) & set(subject.steps) - set(backlog.failures) if "@" not in name else ()
        )
        if possible:
            again = requests.for_definition(folder, folder.definitions()[name], options.trust)
            yield Backlog(subject, again, possible)
    for name, steps in measurements.find_lost(folder).items():
        measurements.write_off(folder, name, steps)
        print(
            f"{name} cannot be measured again at step {', '.join(map(str, steps))}, and has a gap."
        )


def choose_device(name: str | None) -> torch.device:
    """Return the named device. The default is a GPU if there is one, and otherwise the CPU."""
    if name != "cpu":
        gpus = usable_gpus("--device cpu")
        name = name or ("cuda" if gpus else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"--device {name}: {str(error).splitlines()[0]}") from None
