"""Prepare the runs of a stack in one process, each with its own folder, log and errors."""

import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from emergence.callbacks.measuring.recording import Recording
from emergence.core import signals
from emergence.core.disk import explaining_full_disk
from emergence.errors import UserError
from emergence.sweeping.folder import SweepFolder
from emergence.sweeping.stacking.training import Member, train_together
from emergence.training.experiment import Experiment
from emergence.training.fitting import print_start, report_outcome
from emergence.training.process import keep_freed_memory, quiet_lightning
from emergence.training.run import PreparedRun, prepare_run


def train_stacked(folder: SweepFolder, commands: dict[str, list[str]]) -> list[str]:
    """Train runs as one stack, each with its own log, and return those that ended."""
    ends: list[str] = []
    members = []

    @contextmanager
    def guard(name: str) -> Iterator[None]:
        folder.write_output_to_log(name)
        try:
            with explaining_full_disk(folder.run(name).path, "make room, and sweep again"):
                yield
        except (UserError, OSError) as error:
            print(f"error: {error}", flush=True)
        except Exception:
            traceback.print_exc()

    def ended(name: str, run: PreparedRun) -> None:
        if not run.analysis.outcome.signal:
            report_outcome(run, run.analysis.outcome)
        ends.append(name)

    with quiet_lightning(), ExitStack() as recordings:
        for name, arguments in commands.items():
            if signals.received():
                break
            with guard(name):
                recording = recordings.enter_context(Recording(folder.run(name)))
                if recording.folder.exists():
                    recording.lock()
                if run := prepare_run(Experiment(arguments), recording.folder):
                    run.claim(recording)
                    print_start(run)
                    print(f"It is in a stack of up to {len(commands)} runs.")
                    members.append(Member(run, partial(guard, name), partial(ended, name, run)))
                else:
                    ends.append(name)
        keep_freed_memory()
        try:
            train_together(members)
        except Exception as error:  # such as a stack that does not fit in memory
            for member in (each for each in members if each.training):
                with member.guard(), member.run.recording_failure():
                    raise RuntimeError("the stack failed; try a smaller --stack") from error
    return ends
