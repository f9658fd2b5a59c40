"""Our reading of the function-vector score of Rohweder et al. (arXiv 2603.06592)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from emergence.callbacks.measuring.figures import lines
from emergence.callbacks.measuring.metric import Metric, Rows, Summary
from emergence.callbacks.measuring.prompts import Prompts, hits, require_next_token, words
from emergence.datamodules.language import Language
from emergence.datamodules.stream import Stream
from emergence.errors import require
from emergence.lightning_modules.model import Model
from emergence.onsets import Mechanism, Stages

CLAUSE, CUE = 4, 2
DONORS = ("same", "other_answer", "other_cue")


@dataclass
class ContextPatching(Metric):
    """Whether a query gets its answer when patched from a prompt that has shown that answer.

    The residual stream at the end of `s v o k s v` is patched into `s v`, which should then predict
    o. This needs only copying, so it is weaker evidence than `FunctionVector`. `score` and
    `logit_gain` are the increases in o's accuracy and centred logit. The patched layer is chosen on
    separate prompts, and is never the last. The null is the highest of 0 and two controls.
    `other_answer` patches from a prompt with a different o. `other_cue` patches from a prompt in
    which o followed different words, which works just as well if the model only counts words.

    Args:
        prompts: How many prompts are used to choose the layer. As many others are scored.
        chunk: Prompts in one pass.
    """

    prompts: int = 512
    chunk: int = 128

    version = 2

    def check(self, stream: Stream, model: Model) -> None:
        stream.check_counts(prompts=self.prompts)
        require_next_token(stream, model)
        model.require_sites("resid_post")
        require(model.layers > 1, "it needs two layers or more: the last is not patched")
        require(
            stream.language.context >= CLAUSE + CUE, f"it needs a context of {CLAUSE + CUE} tokens"
        )
        _draw(stream.language, stream.rng("context patching"), 1)

    def prepare(self, stream: Stream, model: Model) -> Rows:
        rng = stream.rng("context patching")
        self._choosing = _draw(stream.language, rng, self.prompts)["same"]
        return _draw(stream.language, rng, self.prompts)

    def fit(self, model: Model) -> int:
        """Choose the layer with the highest gain in accuracy, breaking ties by the logit gain."""
        chunks = self._choosing.to(model.device).split(self.chunk)
        totals = torch.cat([_gains(model, chunk, chunk) for chunk in chunks]).sum(0)
        return max(range(model.layers - 1), key=lambda layer: totals[layer].tolist())

    def measure(self, model: Model, inputs: Rows, layer: int) -> Rows:
        return {name: _gains(model, inputs["same"], inputs[name]) for name in DONORS}

    def summarize(self, rows: Rows, layer: int) -> Summary:
        same, other_answer, other_cue = (rows[name].double().mean(0).numpy() for name in DONORS)
        nulls = np.maximum(other_answer, other_cue).clip(0)
        curves = {"same": same[:, 1], "other answer": other_answer[:, 1]}
        curves["other cue"] = other_cue[:, 1]
        return Summary(
            scalars={
                "score": float(same[layer, 0]),
                "logit_gain": float(same[layer, 1]),
                "other_answer": float(other_answer[layer, 0]),
                "other_cue": float(other_cue[layer, 0]),
                "in_context": float(same[-1, 0]),
                "layer": layer,
            },
            nulls={
                "score": float(nulls[layer, 0]),
                "logit_gain": float(nulls[layer, 1]),
                "other_cue": max(float(other_answer[layer, 0]), 0.0),
                "in_context": float(nulls[-1, 0]),
            },
            arrays={"score_by_layer": same[:, 0], "logit_gain_by_layer": same[:, 1]},
            figures={"layers": lambda: lines(curves, "patched after layer", "logit gain")},
        )

    def onsets(self) -> list[Mechanism | Stages]:
        return [Mechanism("score")]


def _draw(language: Language, rng: np.random.Generator, count: int) -> Rows:
    """Draw prompts [count, position] for each of `DONORS`: a clause, then its first two words."""
    ids, classes = words(language), language.word_classes()
    require(len(ids) > CLAUSE + CUE, f"it needs {CLAUSE + CUE + 1} words or more")
    prompts = []
    for _ in range(count):
        clause, pools = language.grammatical_ids(rng, CLAUSE), [ids] * (CUE + 1)
        if clause is None or classes is None or len(clause) <= CUE:
            clause = rng.choice(ids, CLAUSE, replace=False)
        else:
            pools = [ids[classes[ids] == classes[word]] for word in clause[: CUE + 1]]
        used = clause.tolist()
        for pool in pools:
            unused = pool[~np.isin(pool, used)]
            require(len(unused), "it needs two words or more in each class")
            used.append(rng.choice(unused))
        variants = np.tile([*clause, *clause[:CUE]], (len(DONORS), 1))
        variants[1, CUE], variants[2, :CUE] = used[-1], used[-1 - CUE : -1]
        prompts.append(variants)
    return dict(zip(DONORS, torch.as_tensor(np.array(prompts)).unbind(1), strict=True))


def _gains(model: Model, tokens: Tensor, donors: Tensor) -> Tensor:
    """The increase in the answer's accuracy and centred logit, [batch, patched layer, 2]."""
    answers = tokens[:, CUE]
    queries = Prompts(tokens[:, :CUE], torch.full_like(answers, CUE - 1))
    source = model.run(donors, read="resid_post", logits=False)

    def judge(logits: Tensor) -> Tensor:
        centred = logits.gather(1, answers[:, None])[:, 0] - logits.mean(1)
        return torch.stack([hits(logits, answers), centred], 1)

    patched = []
    for layer in range(model.layers):
        patch = queries.replace(source["resid_post", layer][:, -1])
        patched.append(judge(queries.run(model, write={("resid_post", layer): patch})[0]))
    return torch.stack(patched, 1) - judge(queries.run(model)[0])[:, None]
