"""What `analyze` is asked to measure, and on which data."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from emergence.callbacks.measuring.identifying import define_metrics, identify
from emergence.callbacks.measuring.metric import Metric
from emergence.config.arguments import expand
from emergence.config.data import DataAndMetrics, build_stored
from emergence.datamodules.files.encoder import Encoder
from emergence.datamodules.stream import Stream
from emergence.errors import UserError, require
from emergence.lightning_modules.adapters.huggingface.families import FAMILIES, longest_context
from emergence.lightning_modules.adapters.huggingface.pretrained import read_config
from emergence.lightning_modules.adapters.huggingface.revisions import Published
from emergence.run.definition import Definition
from emergence.run.folder import RunFolder
from emergence.run.identity import Identity, comparable, summarise

CONTEXT = 128
"""The context for a published model, unless the command line gives another."""


@dataclass
class Request:
    """The metrics to measure, their data, and the identity of both."""

    stream: Stream
    metrics: dict[str, Metric]
    identity: Identity

    @classmethod
    def of(cls, built: DataAndMetrics) -> "Request":
        """Make a request from built data and metrics. Restore any stored grammar first."""
        return cls(built.stream, built.metrics, identify(built.config, built.stream))

    @property
    def definitions(self) -> dict[str, Definition]:
        """The definition of each metric, by its name."""
        return define_metrics(self.identity, self.metrics)


def run_stream(folder: RunFolder, trusted: Collection[str]) -> Stream:
    """Rebuild the data that a run was trained on, with the grammar that the run stored."""
    return for_run(folder, [], trusted, {**folder.config(), "metrics": None}).stream


def for_run(
    folder: RunFolder, arguments: list[str], trusted: Collection[str], config: dict | None = None
) -> Request:
    """Apply a command line to a run's config.

    The run's stored grammar is restored, unless the command line changes the language.
    """
    built = build_stored(config or folder.config(), arguments, trusted)
    if any(name.startswith("data.language") for name, _ in expand(arguments).given):
        trained = run_stream(folder, trusted).language
        require(
            built.stream.language.vocabulary == trained.vocabulary,
            "data.language has another vocabulary than the run's, so its ids mean other words",
        )
        require(
            built.stream.language.context <= trained.context or Published.of(folder),
            f"the context is longer than the run's, which is {trained.context}",
        )
    else:
        built.stream.language.restore(folder.language())
    request, kept = Request.of(built), folder.identity()
    objective = kept.config["data"]["objective"]
    require(
        built.stream.objective == objective,
        f"data.objective is {built.stream.objective}, but the run's is {objective}",
    )
    if built.config["data"]["language"] == kept.config["data"]["language"]:
        _check_same_plugins(folder, kept, request)
    return request


def _check_same_plugins(folder: RunFolder, kept: Identity, request: Request) -> None:
    """Refuse a plug-in language that no longer computes what it did for the run."""
    same_masks = kept.config["data"]["masks"] == request.stream.masks
    differences = kept.differences(replace(kept, plugins=request.identity.plugins))
    require(
        not (differences and same_masks),
        f"{folder.path} was made with other data ({summarise(differences)}); undo the change",
    )


def for_definition(folder: RunFolder, definition: Definition, trusted: Collection[str]) -> Request:
    """Rebuild the request with which a metric was measured before."""
    config, kept = definition.identity.config, folder.identity()
    built = build_stored(config, [], trusted)
    language, own = (
        {n: v for n, v in settings.items() if n.startswith("data.language")}
        for settings in comparable([definition.identity, kept])
    )
    if language == own:
        built.stream.language.restore(folder.language())
    return Request.of(built)


def for_model(published: Published, arguments: list[str]) -> Request:
    """Apply a command line to the default request for a published model.

    The default data is text under the model's own tokenizer, all of it held out. A causal model
    gets the induction metric by default.
    """
    name = published.name
    if Path(name).is_dir() and not Path(name, "config.json").exists():
        name = published.at(max(published.revisions))[0]
    config = read_config(name, None, {})
    objective = "next_token" if FAMILIES[config.model_type].causal else "masked"
    text = {"tokenizer": name, "context": min(CONTEXT, longest_context(config)), "held_out": 1}
    base = {
        "seed_everything": 0,
        "data": {"language": {"class_path": "Text", "init_args": text}, "objective": objective},
        "metrics": {"induction": "Induction"} if objective == "next_token" else {},
    }
    request = Request.of(build_stored(base, arguments, []))
    stream = request.stream
    require(stream.objective == objective, f"data.objective must be {objective} for {name}")
    vocabulary = stream.language.vocabulary
    if getattr(stream.language, "tokenizer", None) != name:
        try:
            own = Encoder.load(name).names
        except UserError:
            return request  # The model has no tokenizer to contradict the one that was named.
        require(
            own[: len(vocabulary)] == vocabulary,
            f"data.language has another vocabulary than {name}, so its ids mean other words",
        )
    return request
