"""The LightningCLI behind `emergence fit`."""

import re
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from emergence.callbacks.measuring.metric import Metric
from emergence.callbacks.preemption import Checkpointing
from emergence.callbacks.stopping import Stop
from emergence.config.arguments import CommandLine, allow_plugins, expand, instantiate, parse
from emergence.core.exports import import_all, module_names
from emergence.core.settings import fill_seeds
from emergence.datamodules.corpus import Corpus
from emergence.errors import require
from emergence.lightning_modules.language_model import LanguageModel
from emergence.run.folder import RunFolder
from emergence.run.resuming import check_same_draw
from emergence.run.schedule import Schedule

RESERVED_NAMES = ("train", "speed", "language", "config")

NOT_APPLICABLE = {
    *("max_epochs", "min_epochs", "min_steps", "fast_dev_run", "overfit_batches", "barebones"),
    *("limit_train_batches", "limit_val_batches", "limit_test_batches", "limit_predict_batches"),
    *("val_check_interval", "check_val_every_n_epoch", "num_sanity_val_steps", "inference_mode"),
    *("reload_dataloaders_every_n_epochs", "use_distributed_sampler", "enable_checkpointing"),
    *("default_root_dir", "plugins", "model_registry", "suggest_integrations"),
}
"""Trainer settings for epochs, validation loops and files, which a stream and a run folder lack."""


def metric_names(line: CommandLine) -> list[str]:
    """The names under `metrics` that a command line gives, each of which becomes an argument."""
    given = [(key.split("."), value) for key, value in line.given if key.startswith("metrics.")]
    names = list(dict.fromkeys(parts[1] for parts, _ in given))
    defined = {parts[1] for parts, value in given if value is not None}
    for name in names:
        require(
            re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) and name not in RESERVED_NAMES,
            f"metrics.{name}: a metric's name is a word, and none of {', '.join(RESERVED_NAMES)}",
        )
        require(
            name in defined or name in module_names("emergence.callbacks.metrics"),
            f"metrics.{name} is no metric of this run; it has {', '.join(sorted(defined))}",
        )
    return names


class FitCLI(LightningCLI):
    """Parses only. Classes are built later, once it is known whether a run is being resumed.

    Attributes:
        name: Of the config that gives the language.
        settings: The resolved config, as plain data. Seeds that were not given stay null, so that
            `--seed_everything` still takes effect on top of it.
    """

    def __init__(self, arguments: list[str]) -> None:
        self._line = expand(arguments)
        if not self._line.sets("data.language"):
            self._line = expand(["--config", "quick", *arguments])
        named = [path for path in self._line.configs if path.parent.name != "strategy"]
        self.name = named[0].stem if named else "run"
        allow_plugins()
        for package in ("datamodules.languages", "callbacks.metrics"):
            import_all(f"emergence.{package}")
        for package in ("adapters", "networks"):
            import_all(f"emergence.lightning_modules.{package}")
        super().__init__(
            LanguageModel,
            Corpus,
            save_config_callback=None,
            parser_kwargs={
                "prog": "emergence fit",
                "description": "Train and measure. With no language given, it starts from quick.",
                "exit_on_error": False,
                "allow_abbrev": False,
            },
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--seed_everything", type=int, default=0, help="Sets each seed that is not given."
        )
        parser.add_argument(
            "--run_dir",
            type=str | None,
            help="Where the run is kept, and resumed from; null is runs/CONFIG-JOB or -TIME.",
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for key, _ in self._line.given:
            require(
                key.removeprefix("trainer.") not in NOT_APPLICABLE,
                f"{key} does not apply: a run has no epochs or validation loop, and lasts "
                "trainer.max_steps; see --analysis.*, --checkpoint.* and --run_dir",
            )
        skip: set[str | int] = {*NOT_APPLICABLE}
        parser.add_class_arguments(Corpus, "data", sub_configs=True)
        parser.add_class_arguments(LanguageModel, "model", sub_configs=True)
        parser.add_class_arguments(Schedule, "analysis")
        parser.add_class_arguments(Checkpointing, "checkpoint")
        parser.add_class_arguments(Stop, "stop")
        parser.add_class_arguments(Trainer, "trainer", skip=skip, instantiate=False)
        parser.set_defaults({"trainer.max_steps": 1000, "trainer.log_every_n_steps": 50})
        parser.link_arguments("data", "model.shape", self._shape, apply_on="instantiate")

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        group = parser.add_argument_group(
            "Metrics: --metrics.NAME CLASS adds one, =null removes it"
        )
        for name in metric_names(self._line):
            group.add_argument(f"--metrics.{name}", type=Metric | None)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parse(parser, self._line.arguments)
        self.settings = yaml.safe_load(parser.dump(self.config, skip_unset=False))
        self.settings["run_dir"] = None
        # A removed metric leaves no name behind, which a repeat of this config would not know.
        metrics = self.settings.pop("metrics", {})
        if kept := {name: metric for name, metric in metrics.items() if metric}:
            self.settings["metrics"] = kept
        steps = self.config.trainer.max_steps
        require(steps >= 1, f"trainer.max_steps is {steps}; it must be at least 1")
        require(self.config.trainer.log_every_n_steps, "trainer.log_every_n_steps must be above 0")

    def _set_seed(self) -> None:
        """No global generator is seeded: every random number here has a seed of its own."""
        fill_seeds(self.config, self.config.seed_everything)

    def instantiate_classes(self) -> None:
        """See `build`."""

    def build(self, tables: dict | None, resuming: bool) -> Namespace:
        """Build the classes, with the grammar that the run folder kept, if it kept one."""
        self._tables = tables
        if resuming:
            self.config.model.init_from = None
        built = instantiate(self.parser, self.config)
        if self.config.model.init_from is not None:
            check_same_draw(
                RunFolder(self.config.model.init_from), self.settings, built.data.language.tables
            )
        return built

    def _shape(self, data: Corpus) -> Any:
        if self._tables is not None:
            data.language.restore(self._tables)
        return data.shape
