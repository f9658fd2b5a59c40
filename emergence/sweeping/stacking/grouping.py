"""Decide which runs can share a stack."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch.optim import SGD, Adam, AdamW

from emergence.core.digests import digest
from emergence.lightning_modules.networks.transformer.network import Transformer
from emergence.run.identity import is_seed

if TYPE_CHECKING:
    from emergence.sweeping.running import Work
    from emergence.training.run import PreparedRun


def obstacle(run: "PreparedRun") -> str | None:
    """Why a run cannot be stacked, if it cannot."""
    module, trainer = run.module, run.identity.config["trainer"]
    reasons = {
        "its network is not a Transformer": type(module.network) is not Transformer,
        "its optimiser is not SGD, Adam or AdamW": type(module.configure_optimizers())
        not in (SGD, Adam, AdamW),
        "it has interventions, or a frozen body": module.interventions or module.freezes,
        "it is compiled": module.compiles,
        "it has several ranks, or ZeRO": run.allocation.ranks > 1 or run.allocation.zero_stage,
        "it accumulates gradients": run.trainer.accumulate_grad_batches > 1,
        "its precision is not 32-true or bf16-mixed": run.trainer.precision
        not in ("32-true", "bf16-mixed"),
        "it clips gradients by value": trainer["gradient_clip_algorithm"] == "value",
        "it has callbacks, a logger or a profiler": any(
            trainer[n] for n in ("callbacks", "logger", "profiler")
        ),
        "it is a fork that replays its parent": run.origin and run.step < run.origin.step,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def stack_key(run: "PreparedRun") -> str:
    """A digest that runs share if their training steps differ in data and seeds alone."""
    shared = {
        name: value
        for name, value in run.identity.settings.items()
        if name.startswith(("model.", "trainer."))
        and not is_seed(name)
        and name != "model.init_from"
    }
    data, accelerator = run.data, run.allocation.accelerator
    prefixed = "prefix" in data.windows("validation", [0]).latents  # type: ignore[arg-type]
    parts = sorted(shared.items()), data.shape, data.batch_size, prefixed, run.module.later_rates
    return digest(repr(parts), accelerator)


def in_stacks(work: Sequence["Work"], most: int) -> list[list["Work"]]:
    """Group the runs into stacks of near-equal sizes, in the order of each one's first run."""
    groups = defaultdict(list)
    for each in work:
        groups[each.stack or each.name].append(each)
    stacks = []
    for group in groups.values():
        count = -(-len(group) // most)
        stacks += [
            group[n * len(group) // count : (n + 1) * len(group) // count] for n in range(count)
        ]
    places = {each.name: place for place, each in enumerate(work)}
    return sorted(stacks, key=lambda stack: places[stack[0].name])
