"""The callback that changes the data or the learning rate from given steps on."""

import math
from collections.abc import Mapping
from typing import Any

from lightning import Callback, LightningModule, Trainer

from emergence.core.changes import LEARNING_RATE, read_changes
from emergence.datamodules.changes import changed_stream
from emergence.datamodules.corpus import Corpus
from emergence.datamodules.stream import Stream
from emergence.errors import UserError, require
from emergence.lightning_modules.language_model import LanguageModel


class Changes(Callback):
    """Changes settings of the training data, or the learning rate, from given steps on.

    A change at step N first affects the update after N steps, and lasts until another replaces it.
    Metrics and validation keep the first language. A warm-up or schedule scales a new learning rate
    as it did the old one.

    Args:
        changes: For each step, settings by their dotted names, as in
            `{200: {"data.language.reliability": 0}}`.
    """

    def __init__(self, changes: Mapping[Any, Mapping[str, Any]]) -> None:
        self.timeline = read_changes(changes)
        self._prepared_for: tuple[int, int] | None = None

    def prepare(self, corpus: Any, module: LightningModule, last_step: int) -> None:
        """Check the changes, and hand them to the corpus and the module. `setup` calls this too."""
        if self._prepared_for == (id(corpus), id(module)):
            return
        require(
            isinstance(corpus, Corpus) and isinstance(module, LanguageModel),
            "Changes needs a LanguageModel that trains on a Corpus",
        )
        assert isinstance(module, LanguageModel)
        streams, rates = dict[int, Stream](), dict[int, float]()
        for step, settings in self.timeline.items():
            try:
                require(
                    not 0 <= last_step <= step,
                    f"the run ends at step {last_step:,}; change sooner, or train for longer",
                )
                if LEARNING_RATE in settings:
                    rates[step] = _checked_rate(settings[LEARNING_RATE])
                if settings.keys() - {LEARNING_RATE}:
                    streams[step] = changed_stream([corpus, *streams.values()][-1], settings)
            except UserError as error:
                raise UserError(f"changes: at step {step:,}, {error}") from None
        corpus.later_streams, module.later_rates = streams, rates
        self._prepared_for = id(corpus), id(module)

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if stage == "fit":
            self.prepare(trainer.datamodule, module, trainer.max_steps)  # type: ignore[attr-defined]


def _checked_rate(rate: Any) -> float:
    require(
        type(rate) in (int, float) and 0 <= rate < math.inf,
        f"{LEARNING_RATE} is {rate}; it must be a number from 0 up",
    )
    return float(rate)
