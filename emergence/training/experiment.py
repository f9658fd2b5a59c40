"""A run's settings and data, before it has a folder or a model."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from emergence.callbacks.measuring.identifying import identify
from emergence.config.arguments import as_arguments
from emergence.config.cli import FitCLI
from emergence.datamodules.corpus import Corpus
from emergence.errors import require
from emergence.run.folder import RunFolder
from emergence.run.identity import Identity
from emergence.run.resuming import inherited_settings
from emergence.training.accumulation import SETTING
from emergence.training.allocation import allocate


class Experiment:
    """A parsed command line of `emergence fit`. The arguments are those of `FitCLI`.

    Attributes:
        name: The name of its first config.
        run_dir: The folder that it asks for, if any.
        parent: The folder and the step that it is to be forked from, if any.
        config: The resolved config, as plain data.
        built: The config with its classes built, as `FitCLI.build` gives it.
        allocation: The processes that it would train in.
        identity: Its identity, without the first windows. A file that is missing counts as unknown.
    """

    def __init__(
        self,
        arguments: list[str],
        homes: Mapping[str, Path] | None = None,
        on_top_of: dict[str, Any] | None = None,
    ) -> None:
        cli = FitCLI(arguments, homes, on_top_of)
        self._arguments, self._homes, self._on_top_of = arguments, homes, on_top_of
        self._given, self.parent = cli.given, cli.parent
        self.name, self.run_dir, self.config = cli.name, cli.config.run_dir, cli.settings
        self.allocation = allocate(self.config["trainer"])
        self.built = cli.build()
        self.data: Corpus = self.built.data
        self.identity = identify(self.config, self.data, files_may_be_gone=True)

    def continuing(self, kept: Identity) -> "Experiment":
        """This experiment, with the `inherited_settings` of a run that it is to continue."""
        inherited = inherited_settings(kept, self.identity, self._given)
        if not inherited:
            return self
        return Experiment(
            [*self._arguments, *as_arguments(inherited)], self._homes, self._on_top_of
        )

    def accumulate_like(self, others: Iterable[Identity]) -> None:
        """Unless an accumulation is given, take that of a run with the same sizes, if any has."""

        def sizes(identity: Identity) -> dict[str, Any]:
            own = ("model.network", "data.batch_size", "data.language.context")
            return {
                name: value for name, value in identity.settings.items() if name.startswith(own)
            }

        trainer = self.config["trainer"]
        for other in others if not isinstance(trainer[SETTING], int) else ():
            theirs = other.config["trainer"][SETTING]
            divides = self.data.batch_size % (self.allocation.ranks * theirs) == 0
            if divides and sizes(other) == sizes(self.identity):
                trainer[SETTING] = theirs
                return

    def check_same_grammar(self, source: RunFolder) -> None:
        """Refuse weights trained on another random grammar, unless a language seed was given."""
        theirs, language = source.identity().settings, self.config["data"]["language"]
        unseeded = language.get("init_args", {}).get("seed", 0) is None
        if unseeded and theirs["data.language"] == self.identity.settings["data.language"]:
            seed, tables = theirs["data.language.seed"], source.language()
            ours = self.data.language.tables
            require(
                seed == self.config["seed_everything"]
                or all(np.array_equal(ours[name], tables.get(name, ())) for name in ours),
                f"model.init_from: {source.path} learned the grammar of seed {seed}, and this run "
                f"would draw another; give --data.language.seed {seed}, or the seed that you mean",
            )
