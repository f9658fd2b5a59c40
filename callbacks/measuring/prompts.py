"""Prompts that are read at their last token, with logits computed for that position alone."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from emergence.datamodules.examples import IGNORED
from emergence.datamodules.language import Language
from emergence.datamodules.stream import Stream
from emergence.errors import require
from emergence.lightning_modules.inputs import Inputs
from emergence.lightning_modules.model import Model
from emergence.lightning_modules.sites import Address, Edit, Trace


class Prompts(NamedTuple):
    """Tokens [batch, position], padded on the right, and where each prompt ends, [batch]."""

    tokens: Tensor
    last: Tensor

    def at_last(self, activation: Tensor) -> Tensor:
        """Select each prompt's last position: [batch, position, ...] becomes [batch, ...]."""
        return activation[torch.arange(len(self.last), device=self.last.device), self.last]

    def edit(self, change: Callable[[Tensor], Tensor]) -> Edit:
        """An edit of a site that changes its value at each prompt's last position only."""
        place = (torch.arange(len(self.last), device=self.last.device), self.last)
        return lambda value: value.index_put_(place, change(value[place]))

    def replace(self, values: Tensor, where: Tensor | None = None) -> Edit:
        """An edit that puts `values` at the last position, in the entries that `where` marks."""
        return self.edit(lambda old: values if where is None else torch.where(where, values, old))

    def run(
        self,
        model: Model,
        read: Iterable[Address] = (),
        write: Mapping[Address, Edit] | None = None,
        start: int = 0,
    ) -> tuple[Tensor, Trace]:
        """Return the logits at each prompt's last position, [batch, output], and the trace."""
        if not {"resid_pre", "resid_post"} <= set(model.sites):
            trace = model.run(self.tokens, read, write, start=start)
            return self.at_last(trace.logits), trace
        final = ("resid_post", model.layers - 1)
        trace = model.run(self.tokens, [*read, final], write, start=start, logits=False)
        return read_out(model, self.at_last(trace[final])), trace


def pad(prompts: Sequence[Sequence[int]]) -> Prompts:
    """Pad prompts on the right, where a causal model cannot see the padding."""
    tokens = np.zeros((len(prompts), max(map(len, prompts))), np.int64)
    for row, prompt in zip(tokens, prompts, strict=True):
        row[: len(prompt)] = prompt
    return Prompts(torch.as_tensor(tokens), torch.tensor([len(prompt) - 1 for prompt in prompts]))


def scored_windows(
    stream: Stream, count: int, rng: np.random.Generator
) -> tuple[dict[str, Any], np.ndarray]:
    """Take the first held-out windows, and choose one scored position in each.

    Returns:
        The `inputs`, each one's position as `last`, and its `target`; and the windows' indices.
        They are sorted by position, so that a causal model's chunks can be cut short.
    """
    examples = stream.examples("validation", np.arange(count))
    scored = examples.targets != IGNORED
    require(scored.any(1).all(), "a validation window has no target")
    last = np.where(scored, rng.random(scored.shape), -1).argmax(1)
    order = np.argsort(last, kind="stable")
    return {
        "inputs": Inputs.from_examples(examples)[order],
        "last": torch.as_tensor(last[order]),
        "target": torch.as_tensor(examples.targets[order, last[order]]),
    }, order


def read_out(model: Model, residual: Tensor) -> Tensor:
    """Compute the logits of final residual vectors [batch, width], with a one-token pass."""
    last = model.layers - 1
    tokens = torch.zeros(len(residual), 1, dtype=torch.long, device=residual.device)
    write: dict[Address, Edit] = {
        (site, last): residual[:, None] for site in ("resid_pre", "resid_post")
    }
    return model.run(tokens, write=write, start=last).logits[:, 0]


def hits(logits: Tensor, answers: Tensor) -> Tensor:
    """Whether each answer [batch] has the top logit. In an n-way tie it scores 1 / n."""
    top = logits == logits.amax(-1, keepdim=True)
    return top.gather(-1, answers[:, None])[:, 0] / top.sum(-1)


def words(language: Language) -> np.ndarray:
    """The ids that prompts may use, which are all but the special ones."""
    return np.setdiff1d(np.arange(len(language.vocabulary)), language.special)


def require_next_token(stream: Stream, model: Model) -> None:
    """Raise a `UserError` unless the model is causal and predicts the next token."""
    require(
        model.causal and stream.objective == "next_token",
        "it needs a causal model that predicts the next token",
    )
