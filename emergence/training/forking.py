"""`fork`, for the command line and for Python."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from emergence.config.arguments import as_arguments
from emergence.config.cli import FitCLI
from emergence.config.data import trust as import_trusted
from emergence.config.forks import from_step, parent_argument
from emergence.config.parsing import trusting_only
from emergence.core.digests import digest
from emergence.run.folder import RunFolder
from emergence.run.forking import check_can_fork
from emergence.training.fitting import fit_arguments, interrupting_the_caller


def fork(
    run: str | Path,
    step: int,
    overrides: Mapping[str, Any] | None = None,
    run_dir: str | Path | None = None,
    trust: Collection[str] = (),
) -> Path:
    """Train the run that is the same as another up to a step, as `emergence fork` does.

    Args:
        run: The parent's folder, which is only read.
        step: The step from which the overrides apply.
        overrides: Settings by their dotted names, such as `{"data.language.reliability": 0}`.
        run_dir: Where the fork is kept; by default, beside its parent.
        trust: The modules of the parent's plug-ins.

    Returns:
        The fork's folder.
    """
    with interrupting_the_caller():
        return fork_arguments(run, step, as_arguments(overrides or {}), run_dir, trust)


def fork_arguments(
    run: str | Path,
    step: int,
    overrides: list[str],
    run_dir: str | Path | None,
    trust: Collection[str],
) -> Path:
    """Run `emergence fork` with overrides of the form `--name=value`, or resume that fork."""
    parent = RunFolder(run)
    check_can_fork(parent, step)
    import_trusted(trust)
    with trusting_only([*trust, "torch.optim"]):
        config = FitCLI([], on_top_of=parent.config()).settings
    arguments = from_step(step, overrides, config.get("interventions", ()))
    path = parent.path.resolve()
    run_dir = run_dir or path.with_name(f"{path.name}-fork-{step}-{digest(*overrides)[:6]}")
    return fit_arguments([*arguments, parent_argument(path, step), f"--run_dir={run_dir}"], config)
