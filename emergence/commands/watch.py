"""Open a run or a folder of runs in TensorBoard, set up so that onsets are plain to see."""

import argparse
from pathlib import Path


def main(arguments: list[str]) -> None:
    """Run `emergence watch`, until Ctrl-C."""
    parser = argparse.ArgumentParser(
        "emergence watch",
        description=__doc__,
        epilog="Any other option, such as --port 6007, goes to TensorBoard.",
        allow_abbrev=False,
    )
    parser.add_argument("folder", metavar="DIR", type=Path, help="a run, or a folder of runs")
    options, rest = parser.parse_known_args(arguments)
    # This imports TensorBoard, which --help does not need.
    from emergence.reporting.board import serve

    serve(options.folder.expanduser(), rest)
