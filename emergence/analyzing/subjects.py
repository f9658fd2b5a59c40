"""What is analysed: a run's snapshots, or a published model's revisions."""

from abc import ABC, abstractmethod
from dataclasses import asdict, replace
from pathlib import Path

from emergence.analyzing.settings import Settings, build, run_stream
from emergence.config.arguments import expand
from emergence.datamodules.files.encoder import Encoder
from emergence.errors import UserError, require
from emergence.lightning_modules.adapters.huggingface.families import FAMILIES
from emergence.lightning_modules.adapters.huggingface.network import HuggingFace
from emergence.lightning_modules.adapters.huggingface.pretrained import read_config
from emergence.lightning_modules.adapters.huggingface.revisions import Published
from emergence.lightning_modules.loading import load_snapshot
from emergence.lightning_modules.model import Model
from emergence.run.folder import RunFolder
from emergence.run.schedule import Schedule

CONTEXT = 128
"""For a published model, unless the command line gives another."""


class Subject(ABC):
    """Models at a series of steps, and the folder that their measurements go to.

    Attributes:
        folder: Which may not exist yet.
        settings: The data and metrics.
        steps: In order.
        tokens_per_step: 0 if it is not known.
        has_steps: Whether the steps are those of training, so that onsets mean something.
    """

    folder: RunFolder
    settings: Settings
    steps: list[int]
    tokens_per_step: int
    has_steps: bool = True

    @abstractmethod
    def load(self, step: int) -> Model:
        """The model at a step, in eval mode."""

    def due(self, stride: int) -> list[int]:
        """The steps at which a metric is measured, unless the user picks them."""
        return self.steps

    def note(self, step: int) -> None:  # noqa: B027
        """Make the folder ready for this step's results."""


def _apply_to_run(folder: RunFolder, arguments: list[str], trusted: list[str]) -> Settings:
    """The run's own language, unless the command line changes it."""
    settings = build(folder.config(), arguments, trusted)
    language = settings.stream.language
    if any(name.startswith("data.language") for name, _ in expand(arguments).given):
        require(
            language.vocabulary == run_stream(folder, trusted).language.vocabulary,
            "data.language has another vocabulary than the run's, so its ids mean other words",
        )
    else:
        language.restore(folder.language())
    return settings


class SavedRun(Subject):
    """A run that `fit` made."""

    def __init__(self, folder: RunFolder, arguments: list[str], trusted: list[str]) -> None:
        self.folder, self.steps, config = folder, folder.snapshot_steps(), folder.config()
        require(self.steps, f"{folder.path} has no snapshots")
        self.settings, trained = (
            _apply_to_run(folder, arguments, trusted),
            run_stream(folder, trusted),
        )
        stream = self.settings.stream
        require(
            stream.objective == trained.objective,
            f"data.objective is {stream.objective}, but the run's is {trained.objective}",
        )
        require(
            stream.language.context <= trained.language.context,
            f"the context is longer than the run's, which is {trained.language.context}",
        )
        self.tokens_per_step = config["data"]["batch_size"] * trained.language.context
        self._scheduled = Schedule(**config["analysis"]).steps(config["trainer"]["max_steps"])

    def load(self, step: int) -> Model:
        return load_snapshot(self.folder.snapshot(step))

    def due(self, stride: int) -> list[int]:
        """As in a live run, which counts its stride along the schedule."""
        skipped = set(self._scheduled[:-1]) - set(self._scheduled[::stride])
        return [step for step in self.steps if step not in skipped]


class PublishedRun(Subject):
    """A Hugging Face model's revisions."""

    def __init__(self, folder: RunFolder, published: Published, settings: Settings) -> None:
        self.folder, self._published, self.settings = folder, published, settings
        self.steps, self.has_steps = list(published.revisions), published.has_steps
        self.tokens_per_step = published.tokens_per_step

    def load(self, step: int) -> Model:
        return HuggingFace(self.settings.stream.shape, *self._published.at(step)).eval()

    def note(self, step: int) -> None:
        """Only revisions that could be loaded become part of the run."""
        if not self.folder.exists():
            self.folder.create(self.settings.config, self.settings.stream.language.tables)
        kept = Published.of(self.folder)
        revisions = (kept.revisions if kept else {}) | {step: self._published.revisions[step]}
        published = asdict(replace(self._published, revisions=revisions))
        self.folder.update(status="finished", step=max(revisions), published=published)


def open_run(folder: RunFolder, arguments: list[str], trusted: list[str]) -> Subject:
    """The subject of a run folder, which `fit` or an earlier analysis made."""
    if published := Published.of(folder):
        return PublishedRun(folder, published, _apply_to_run(folder, arguments, trusted))
    return SavedRun(folder, arguments, trusted)


def open_model(folder: RunFolder, published: Published, arguments: list[str]) -> Subject:
    """The subject of a hub name or a model's folder."""
    if not folder.exists():
        folder.check_free()
    elif kept := Published.of(folder):
        published.check_joins(kept, folder)
    else:
        raise UserError(f"{folder.path} holds a run that was trained; choose another --run_dir")
    return PublishedRun(folder, published, _apply_to_model(published, arguments))


def default_folder(published: Published) -> RunFolder:
    """The same for the same model, so that a repeated command goes on where it stopped."""
    path = Path(published.name)
    name = path.name if path.is_absolute() else published.name.replace("/", "--")
    return RunFolder(Path("runs", name if published.has_steps else f"{name}-final"))


def _apply_to_model(published: Published, arguments: list[str]) -> Settings:
    """Text under the model's own tokenizer, all of it held out, and the induction metric."""
    name = published.name
    if Path(name).is_dir() and not Path(name, "config.json").exists():
        name = published.at(max(published.revisions))[0]
    config = read_config(name, None, {})
    objective = "next_token" if FAMILIES[config.model_type].causal else "masked"
    text = {
        "tokenizer": name,
        "context": min(CONTEXT, config.max_position_embeddings),
        "held_out": 1,
    }
    base = {
        "seed_everything": 0,
        "data": {"language": {"class_path": "Text", "init_args": text}, "objective": objective},
        "metrics": {"induction": "Induction"} if objective == "next_token" else {},
    }
    settings = build(base, arguments, [])
    stream = settings.stream
    require(stream.objective == objective, f"data.objective must be {objective} for {name}")
    vocabulary = stream.language.vocabulary
    if getattr(stream.language, "tokenizer", None) != name:
        try:
            own = Encoder.load(name).names
        except UserError:
            return settings  # The model has no tokenizer to contradict the one that was named.
        require(
            own[: len(vocabulary)] == vocabulary,
            f"data.language has another vocabulary than {name}, so its ids mean other words",
        )
    return settings
