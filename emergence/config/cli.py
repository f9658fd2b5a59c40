"""The LightningCLI behind `emergence fit`."""

from argparse import SUPPRESS
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from emergence.callbacks.checkpointing import Checkpointing
from emergence.callbacks.measuring.identifying import GROUPS
from emergence.callbacks.stop_after import StopAfter
from emergence.config.arguments import expand
from emergence.config.locating import locate_changed_files
from emergence.config.parsing import add_metrics, add_named, allow_plugins, instantiate, parse
from emergence.core.changes import plain_name
from emergence.core.classes import describe
from emergence.core.exports import import_all
from emergence.core.settings import fill_seeds
from emergence.datamodules.corpus import Corpus
from emergence.errors import require
from emergence.lightning_modules.interventions.intervention import Intervention
from emergence.lightning_modules.language_model import LanguageModel
from emergence.run.schedule import Schedule

NOT_APPLICABLE = {
    *("max_epochs", "min_epochs", "min_steps", "fast_dev_run", "overfit_batches", "barebones"),
    *("limit_train_batches", "limit_val_batches", "limit_test_batches", "limit_predict_batches"),
    *("val_check_interval", "check_val_every_n_epoch", "num_sanity_val_steps", "inference_mode"),
    *("reload_dataloaders_every_n_epochs", "use_distributed_sampler", "enable_checkpointing"),
    *("default_root_dir", "plugins", "model_registry", "suggest_integrations"),
}
"""Trainer settings for epochs, validation loops and files.

They do not apply, because the data is an endless stream and the run folder manages the files.
"""


class FitCLI(LightningCLI):
    """Parses a command line of `emergence fit`. Its classes are instantiated later, by `build`.

    Args:
        arguments: The command line.
        homes: For an argument that comes from a file, such as a sweep's, that file's folder.
        on_top_of: Settings that come before all others.

    Attributes:
        name: The name of the config that gives the language.
        given: The dotted names of the settings that a config or an argument gives.
        parent: The folder and the step that the run is to be forked from, if any.
        settings: The resolved config, as plain data. Seeds that were not given stay null, so that
            `--seed_everything` still takes effect on top of it.
    """

    def __init__(
        self,
        arguments: list[str],
        homes: Mapping[str, Path] | None = None,
        on_top_of: dict[str, Any] | None = None,
    ) -> None:
        self._line = expand(arguments, on_top_of, homes)
        if not self._line.sets("data.language"):
            self._line = expand(["--config", "quick", *arguments], homes=homes)
        named = [path for path in self._line.configs if path.parent.name != "strategy"]
        self.name = named[0].stem if named else "run"
        self.given = {plain_name(key) for key, _ in self._line.given}
        allow_plugins()
        for package in ("datamodules.languages", "lightning_modules"):
            import_all(f"emergence.{package}")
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
        parser.add_argument(
            "--changes",  # `expand` reads it, so this is only for --help
            metavar="{STEP: {SETTING: VALUE}}",
            help="Settings of data.language, data.control or model.optimizer.lr, from a step on.",
        )
        parser.add_argument(
            "--dry_run",  # `fit_arguments` reads it, so this is only for --help
            action="store_true",
            default=SUPPRESS,
            help="Check the run, try a few steps, and print its time, memory and disk.",
        )
        parser.add_argument("--parent", type=tuple[str, int] | None, help=SUPPRESS)

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for key, _ in self._line.given:
            require(
                key.removeprefix("trainer.") not in NOT_APPLICABLE,
                f"{key} does not apply: a run has no epochs or validation loop, and lasts "
                "trainer.max_steps; see --analysis.*, --checkpoint.* and --run_dir",
            )

        def add_settings_of(kind: type, group: str, *skipped: str, **options: Any) -> None:
            parser.add_class_arguments(kind, group, skip={*skipped}, instantiate=False, **options)

        parser.add_class_arguments(Corpus, "data", sub_configs=True)
        add_settings_of(LanguageModel, "model", "shape", "interventions", sub_configs=True)
        parser.add_class_arguments(Schedule, "analysis")
        add_settings_of(Checkpointing, "checkpoint", "analysis", "checkpoints", "seconds")
        add_settings_of(StopAfter, "stop", "analysis")
        add_settings_of(Trainer, "trainer", "accumulate_grad_batches", *NOT_APPLICABLE)
        parser.add_argument(
            "--trainer.accumulate_grad_batches",
            type=int | Literal["auto"] | None,
            help="The batches in a step. auto chooses the fewest that fit in memory; null is auto "
            "on a GPU, and 1 on a CPU. A run that resumes keeps its own.",
        )
        parser.set_defaults({"trainer.max_steps": 1000, "trainer.log_every_n_steps": 50})

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_metrics(parser, self._line)
        package = "emergence.lightning_modules.interventions"
        add_named(parser, self._line, "interventions", Intervention, package)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config, self.settings = parse(parser, self._line, GROUPS)
        self.settings["run_dir"] = None
        self.parent: tuple[str, int] | None = self.config.parent
        self.settings.pop("parent", None)
        self.settings.pop("changes", None)
        if changes := locate_changed_files(self.settings, self._line):
            self.settings["changes"] = describe(changes)
        steps = self.config.trainer.max_steps
        require(steps >= 1, f"trainer.max_steps is {steps}; it must be at least 1")
        require(self.config.trainer.log_every_n_steps, "trainer.log_every_n_steps must be above 0")

    def _set_seed(self) -> None:
        """Seed no global generator, since every use of randomness here has its own seed."""

    def instantiate_classes(self) -> None:
        """Nothing is built until `build` is called."""

    def build(self) -> Namespace:
        """Instantiate the corpus, the schedule and the metrics.

        For the module, the trainer and the callbacks, the result holds only their arguments.

        No grammar is built or read yet, because a resumed run restores the one that it stored.
        """
        fill_seeds(self.config, self.config.seed_everything)
        return instantiate(self.parser, self.config)
