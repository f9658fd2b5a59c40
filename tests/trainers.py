"""The tiny run, as a Lightning user would write it."""

from functools import partial

import lightning as L
import torch
from lightning.pytorch.loggers import Logger

from emergence.callbacks import Analysis, Induction, Schedule, Validation
from emergence.datamodules import Corpus, Documents
from emergence.lightning_modules import LanguageModel, Transformer


class Memory(Logger):
    """Keeps each name's values by step."""

    name = version = "memory"

    def __init__(self):
        self.curves = {}

    def log_hyperparams(self, *_, **__):
        pass

    def log_metrics(self, metrics, step=None):
        for name, value in metrics.items():
            self.curves.setdefault(name, {})[step] = value


def corpus():
    return Corpus(Documents(24, 6, 6, 6, 2, reliability=0.9), batch_size=8)


def module(data, dropout=0.0, **settings):
    network = partial(Transformer, layers=1, width=16, heads=2, dropout=dropout)
    optimizer = partial(torch.optim.SGD, lr=0.1, momentum=0.9)
    return LanguageModel(data.shape, network, optimizer, **{"warmup": 3, **settings})


def analysis(**options):
    metrics = {"validation": Validation(12, chunk=4), "induction": Induction(8)}
    return Analysis(metrics, schedule=Schedule(per_decade=1, figures=False), **options)


def trainer(*callbacks, **options):
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    defaults = {"max_steps": 12, "log_every_n_steps": 2, "accelerator": "cpu"}
    defaults["enable_checkpointing"] = any("Checkpoint" in type(c).__name__ for c in callbacks)
    return L.Trainer(callbacks=list(callbacks), **quiet | defaults | options)
