"""Measure a run's snapshots, or a Hugging Face model and its revisions."""

import argparse
from contextlib import ExitStack

from emergence.errors import UserError, require, require_at_least
from emergence.run.folder import RunFolder
from emergence.run.onset_table import onset_table

MORE = """\
as in emergence fit:
  --metrics.NAME CLASS  measure this, in place of the run's own metrics
  --metrics.NAME.SETTING VALUE
  --data.SETTING VALUE  such as --data.language.files, .treebank and .tasks
  --config FILE         holds data and metrics"""


def _steps(text: str) -> list[int]:
    return [int(step) for step in text.split(",")]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "emergence analyze",
        "%(prog)s SOURCE [--metrics.NAME CLASS ...] [options]",
        __doc__,
        MORE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a run folder, or a Hugging Face name or folder")
    add("--steps", type=_steps, metavar="N,N", help="measure at these steps only")
    add("--device", help="such as cpu or cuda:1; by default a GPU, if there is one")
    add("--trust", action="append", default=[], metavar="MODULE", help="a plug-in of the run's")
    add = parser.add_argument_group("for a Hugging Face model").add_argument
    add("--revisions", metavar="A,B", help="such as step512,step1000,main=143000")
    add("--tokens_per_step", type=int, metavar="N", help="known for Pythia; otherwise 0, unknown")
    add("--run_dir", metavar="FOLDER", help="where the results go; by default runs/NAME")
    return parser


def main(arguments: list[str]) -> None:
    """The same command again does only what is left."""
    options, rest = _parser().parse_known_args(arguments)
    require(arguments[0] == options.source, "give the run or model first: emergence analyze SOURCE")
    require_at_least(0, tokens_per_step=options.tokens_per_step)
    # These import torch, which --help does without.
    from emergence.analyzing.backlog import Backlog, choose_device
    from emergence.analyzing.settings import trust
    from emergence.analyzing.subjects import default_folder, open_model, open_run
    from emergence.lightning_modules.adapters.huggingface.revisions import Published

    device, folder, published = choose_device(options.device), RunFolder(options.source), None
    if folder.exists():
        for option in ("revisions", "tokens_per_step", "run_dir"):
            require(
                getattr(options, option) is None,
                f"--{option} is for a Hugging Face model, and {folder.path} is a run folder",
            )
    else:
        published = Published.named(options.source, options.revisions, options.tokens_per_step)
        folder = RunFolder(options.run_dir) if options.run_dir else default_folder(published)
    trust(options.trust)
    with ExitStack() as held:
        if folder.exists():
            held.enter_context(folder.locked())
        subject = (
            open_model(folder, published, rest)
            if published
            else open_run(folder, rest, options.trust)
        )
        backlog = Backlog(subject, options.steps)
        if backlog.pending:
            backlog.work(device)
        else:
            print("All of this is already measured.")
    if folder.exists():
        print(f"The values are in {folder.table.path}.")
        if subject.has_steps:
            print(onset_table(folder))
    if failures := backlog.failures:
        steps = f"nothing was measured at step {', '.join(map(str, failures))}: "
        raise UserError(steps * subject.has_steps + next(iter(failures.values())))
