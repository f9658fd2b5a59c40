"""What is analysed: a run's snapshots, or a published model's revisions."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path

from emergence.analyzing.requests import Request
from emergence.core.digests import array_digest
from emergence.errors import UserError, require
from emergence.lightning_modules.adapters.huggingface.network import HuggingFace
from emergence.lightning_modules.adapters.huggingface.revisions import (
    Published,
    drop_download,
    has_weights,
)
from emergence.lightning_modules.loading import load_snapshot
from emergence.lightning_modules.model import Model
from emergence.run import measurements
from emergence.run.folder import WEIGHT_DIGESTS, RunFolder
from emergence.run.identity import LENGTHS
from emergence.run.schedule import Schedule


class Subject(ABC):
    """Models at a series of steps, and the folder that their measurements go to.

    Attributes:
        folder: Where the results go. It may not exist yet.
        steps: The steps that have a model, in order.
        tokens_per_step: The tokens in an optimiser step, or 0 if that is not known.
        has_steps: Whether the steps are training steps. Onsets are meaningful only if they are.
    """

    folder: RunFolder
    steps: list[int]
    tokens_per_step: int
    has_steps: bool = True

    @abstractmethod
    def load(self, step: int, request: Request) -> Model:
        """Load the model of a step, in eval mode."""

    def release(self, step: int) -> None:  # noqa: B027
        """Free what loading a step has taken, once the step has been measured."""

    def due(self, stride: int) -> list[int]:
        """The steps at which a metric is measured, unless the user picks them."""
        return self.steps

    @abstractmethod
    def open(self, step: int, request: Request) -> None:
        """Make the folder ready for this step's results. The caller holds its lock."""


class SavedRun(Subject):
    """The snapshots of a run that this suite trained.

    Args:
        source: The run, which is only read unless it is also `folder`.
        folder: Where the results go.
        trusted: The modules whose classes its snapshots may name.
        context: The number of tokens in its training windows.
    """

    def __init__(
        self, source: RunFolder, folder: RunFolder, trusted: Collection[str], context: int
    ) -> None:
        self.source, self.folder, self._trusted = source.weights_folder(), folder, trusted
        self._separate = self.source.path.resolve() != folder.path.resolve()
        self._snapshots, self._identity = self.source.snapshots(), self.source.identity()
        require(self._snapshots, f"{self.source.path} has no snapshots")
        self.steps = list(self._snapshots)
        config = self._identity.config
        self._schedule, self._last = Schedule(**config["analysis"]), config["trainer"]["max_steps"]
        own_loader = "batches_per_step" in config["trainer"]
        self.tokens_per_step = 0 if own_loader else config["data"]["batch_size"] * context
        if self._separate:
            self._check_folder()

    def _check_folder(self) -> None:
        if not self.folder.exists():
            return self.folder.check_free()
        require(
            "source" in self.folder.record()
            and not self.folder.identity().differences(self._identity, LENGTHS),
            f"{self.folder.path} holds another run; choose another --run_dir",
        )

    def load(self, step: int, request: Request) -> Model:
        return load_snapshot(self._snapshots[step], self._trusted)

    def due(self, stride: int) -> list[int]:
        """The steps at which a metric with this stride would have been measured in training."""
        earlier_end = measurements.unscheduled_in_format_1(self.source)
        is_due, last = self._schedule.is_due, self._last
        # A snapshot that is off the schedule is the end of a run that stopped early.
        return [
            step
            for step in self.source.snapshot_steps()
            if not earlier_end(None, step)
            and (is_due(step, last, stride) or not is_due(step, last))
        ]

    def open(self, step: int, request: Request) -> None:
        if not self._separate:
            return measurements.upgrade(self.folder)
        record = self.source.record()
        fields = {name: record[name] for name in ("status", "step")}
        fields["source"] = str(self.source.path.resolve())
        if not self.folder.exists():
            return self.folder.create(self._identity, self.source.language(), **fields)
        earlier_end = self.folder.config()["trainer"]["max_steps"]
        self.folder.set_identity(self._identity, **fields)
        if earlier_end != self._last:
            measurements.set_aside(
                self.folder, measurements.unscheduled(self.folder, [earlier_end])
            )


class PublishedRun(Subject):
    """A Hugging Face model's revisions.

    Args:
        published: Where the weights are.
        folder: Where the results go.
        drop_downloads: Delete each revision that had to be downloaded, once it has been measured.
    """

    def __init__(self, published: Published, folder: RunFolder, drop_downloads: bool) -> None:
        self._drop_downloads, self._downloaded = drop_downloads, False
        if not folder.exists():
            folder.check_free()
        elif kept := Published.of(folder):
            published.check_joins(kept, folder)
        else:
            raise UserError(f"{folder.path} holds a run that was trained; choose another --run_dir")
        self.folder, self._published = folder, published
        self.steps, self.has_steps = list(published.revisions), published.has_steps
        self.tokens_per_step = published.tokens_per_step

    def load(self, step: int, request: Request) -> Model:
        source = self._published.at(step)
        self._downloaded = self._drop_downloads and not has_weights(*source)
        model = HuggingFace(request.stream.shape, *source).eval()
        self._digest = array_digest(weight.detach().numpy() for weight in model.parameters())
        return model

    def release(self, step: int) -> None:
        if self._downloaded:
            drop_download(*self._published.at(step))

    def open(self, step: int, request: Request) -> None:
        """Add this step's revision to the run. A revision that failed to load is never added."""
        kept = Published.of(self.folder) if self.folder.exists() else None
        revisions = (kept.revisions if kept else {}) | {step: self._published.revisions[step]}
        published = asdict(replace(self._published, revisions=revisions))
        fields = {"status": "finished", "step": max(revisions), "published": published}
        digests = self.folder.record().get(WEIGHT_DIGESTS, {}) if kept else {}
        fields[WEIGHT_DIGESTS] = digests | {str(step): self._digest}
        if kept:
            self.folder.update(**fields)
        else:
            self.folder.create(request.identity, request.stream.language.tables, **fields)


def default_folder(published: Published) -> RunFolder:
    """Name a folder after the model, so that a repeated command continues where it stopped."""
    path = Path(published.name)
    name = path.name if path.is_absolute() else published.name.replace("/", "--")
    return RunFolder(Path("runs", name if published.has_steps else f"{name}-final"))
