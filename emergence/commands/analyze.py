"""Measure a run's snapshots, or a Hugging Face model and its revisions."""

import argparse

from emergence.errors import require, require_at_least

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
    add(
        "--run_dir",
        metavar="FOLDER",
        help="for the results; by default the run itself, or runs/NAME",
    )
    add("--device", help="such as cpu or cuda:1; by default a GPU, if there is one")
    add("--trust", action="append", default=[], metavar="MODULE", help="a plug-in of the run's")
    add = parser.add_argument_group("for a Hugging Face model").add_argument
    add("--revisions", metavar="A,B", help="such as step512,step1000,main=143000")
    add("--tokens_per_step", type=int, metavar="N", help="known for Pythia; otherwise 0, unknown")
    add(
        "--drop_downloads",
        action="store_true",
        help="delete each revision after measuring it, unless it was in the cache before",
    )
    return parser


def main(arguments: list[str]) -> None:
    """Run `emergence analyze`. Repeating a command measures only what is still missing."""
    options, rest = _parser().parse_known_args(arguments)
    require(arguments[0] == options.source, "give the run or model first: emergence analyze SOURCE")
    require_at_least(0, tokens_per_step=options.tokens_per_step)
    # This imports torch, which --help does not need.
    from emergence.analyzing.analysis import analyze

    analyze(options, rest)
