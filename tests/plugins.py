"""Languages, metrics and callbacks that make trouble on purpose."""

import os
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from lightning import Callback

from emergence.callbacks import Metric, Summary, Validation
from emergence.core import ranks
from emergence.datamodules import Language, Windows
from emergence.datamodules.examples import IGNORED
from emergence.lightning_modules import Intervention
from emergence.lightning_modules.networks.transformer import linear
from emergence.onsets import Mechanism


@dataclass
class Ragged(Language):
    """Windows with very different numbers of targets."""

    context: int = 24
    vocabulary = tuple("abcdefgh")

    def sample(self, rng):
        return rng.integers(8, size=self.context)

    def draw(self, key, indices):
        tokens = super().draw(key, indices).tokens
        scored = np.arange(self.context) < 3 * tokens[:, :1]
        return Windows(tokens, {"targets": np.where(scored, np.roll(tokens, -1, 1), IGNORED)})


@dataclass
class Damp(Intervention):
    """Scales what the first block adds up to."""

    factor: float = 0.5

    def edits(self, model):
        return {("resid_post", 0): lambda value: self.factor * value}


@dataclass
class Meddler(Metric):
    """Draws random numbers, spoils the weights that it is given, and reports who did the work."""

    chunk: int = 1
    seconds: float = 0

    def prepare(self, stream, model):
        return {"rows": torch.rand(4)}

    def measure(self, model, inputs):
        for weight in model.parameters():
            weight += torch.randn_like(weight)
        return {"process": torch.tensor([os.getpid()])}

    def summarize(self, rows):
        if self.seconds:
            time.sleep(self.seconds)
        return Summary({"processes": len(rows["process"].unique())})


@dataclass
class Ramp(Metric):
    """A score that rises as the weights leave their first values, and then stays at `top`."""

    top: float = 1.0

    def prepare(self, stream, model):
        self.first = model.embedding.clone()
        return {"rows": torch.zeros(1)}

    def measure(self, model, inputs):
        return {"moved": (model.embedding - self.first).norm()[None]}

    def summarize(self, rows):
        return Summary({"score": min(self.top, 30 * float(rows["moved"]))}, {"score": 0.0})

    def onsets(self):
        return [Mechanism("score")]


class Impatient(Callback):
    """Gives training's collectives a short timeout, once the ranks have met."""

    def __init__(self, seconds: float):
        self.seconds = seconds

    def on_train_start(self, trainer, module):
        torch.distributed.barrier()
        torch.distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=self.seconds))


class Signal(Callback):
    """Signals its own process once in a run: in the middle of a step, or during a save."""

    def __init__(self, number: int, step: int, rank: int = 0, saving: bool = False):
        self.number, self.step, self.rank, self.saving = number, step, rank, saving

    def on_before_backward(self, trainer, module, loss):
        self._send(trainer, not self.saving)

    def on_save_checkpoint(self, trainer, module, checkpoint):
        self._send(trainer, self.saving)

    def _send(self, trainer, now):
        there = (trainer.global_step, trainer.global_rank) == (self.step, self.rank)
        sent = Path(f"{trainer.default_root_dir}.sent")
        if now and there and not sent.exists():
            sent.touch()
            os.kill(os.getpid(), self.number)


class Poison(Callback):
    """Turns the weights to NaN at a step."""

    def __init__(self, step: int):
        self.step = step

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if trainer.global_step == self.step:
            module.network.embedding.data.fill_(torch.nan)


class Dawdle(Callback):
    """Slows training until a file exists, so that a test has time to interrupt it."""

    def __init__(self, gate: str):
        self.gate = Path(gate)

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if not self.gate.exists():
            time.sleep(0.1)


@dataclass
class Norm(Metric):
    """The size of the embedding, times the metric's version."""

    def prepare(self, stream, model):
        return {"rows": torch.zeros(1)}

    def fit(self, model):
        return "what neither of the next two takes"

    def measure(self, model, inputs):
        return {"norm": model.embedding.norm()[None]}

    def summarize(self, rows):
        return Summary({"score": self.version * float(rows["norm"])})


@dataclass
class SlowStart(Validation):
    """Takes minutes to prepare, and creates a file once it has begun."""

    marker: str = ""

    def prepare(self, stream, model):
        Path(self.marker).touch()
        time.sleep(200)


class CountsReads(Callback):
    """Counts the values that are read from tensors between two steps, where a GPU would wait."""

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 3:
            self.spy = patch.object(
                torch.Tensor, "item", autospec=True, side_effect=torch.Tensor.item
            )
            self.reads = self.spy.start()
        if trainer.global_step == 8:
            self.spy.stop()
            print(f"values read: {self.reads.call_count}", flush=True)


class NeverConnects(Callback):
    """Rank 1 does not answer when the ranks make their Gloo group."""

    def __init__(self):
        ranks.CONNECTING_PATIENCE = timedelta(seconds=1)
        if os.environ["RANK"] == "1":
            ranks._check_gloo_connects = lambda: (time.sleep(6), os._exit(0))


class Convolving(Callback):
    """Makes this process compute linear maps as it would on an AMD processor with AVX-512."""

    def __init__(self):
        linear.CONVOLUTION_IS_FASTER = True


@dataclass
class Described(Validation):
    """How often the <top> guess is right.

    This paragraph is not shown.
    """

    def onsets(self):
        return [Mechanism("accuracy")]
