"""Train a model and measure it as it learns, or resume a run."""

from emergence.training.fitting import fit_arguments


def main(arguments: list[str]) -> None:
    """Run `emergence fit`."""
    fit_arguments(arguments)
