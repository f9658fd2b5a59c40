"""Branch a run at a step, with other data, another learning rate or an intervention."""

import argparse

from emergence.config.arguments import split_overrides

MORE = """\
from the step on:
  --data.language.SETTING VALUE, --data.control VALUE, --model.optimizer.lr VALUE
  --interventions.NAME CLASS, --interventions.NAME.SETTING VALUE
as in emergence fit:
  --changes, --metrics.*, --trainer.*, --checkpoint.*, --stop.* and --config strategy/NAME"""


def main(arguments: list[str]) -> None:
    """Run `emergence fork`. The same command again resumes the fork."""
    parser = argparse.ArgumentParser(
        "emergence fork",
        "%(prog)s RUN --step N [overrides]",
        __doc__,
        MORE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("run", metavar="RUN", help="the parent's folder, which is only read")
    add("--step", type=int, required=True, metavar="N", help="the last step that the two share")
    add("--run_dir", metavar="FOLDER", help="where the fork is kept; by default, beside its parent")
    add("--trust", action="append", default=[], metavar="MODULE", help="a plug-in of the run's")
    own, overrides = split_overrides(arguments)
    options = parser.parse_args(own)
    # This imports torch, which --help does not need.
    from emergence.training.forking import fork_arguments

    fork_arguments(options.run, options.step, overrides, options.run_dir, options.trust)
