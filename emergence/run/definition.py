"""Define what a metric's name stands for in a run, so that no curve mixes two definitions."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from emergence.run.identity import Identity

LOADER_SETTINGS = ("batch_size", "workers")
"""The settings under `data` that say how examples are batched, and not what they are."""


def metric_config(config: dict[str, Any], name: str) -> dict[str, Any]:
    """The part of a config on which one metric's values depend, apart from the weights."""
    data = {key: value for key, value in config["data"].items() if key not in LOADER_SETTINGS}
    metrics = {name: config["metrics"][name]}
    return {"seed_everything": config["seed_everything"], "data": data, "metrics": metrics}


@dataclass(frozen=True)
class Definition:
    """A metric as a run measured it.

    Attributes:
        identity: The metric's settings and its data.
        version: The version of the metric's code.
        stride: The metric is measured at every `stride`-th scheduled step.
        about: The first paragraph of a plug-in's docstring, for the report.
    """

    identity: Identity
    version: int = 1
    stride: int = 1
    about: str = ""

    @classmethod
    def within(
        cls, run: Identity, name: str, version: int = 1, stride: int = 1, about: str = ""
    ) -> Self:
        """Extract one metric's definition from a config that may also hold others, or a model."""
        config = metric_config(run.config, name)
        settings = Identity(config).settings
        defaults, contents = (
            {key: value for key, value in part.items() if key in settings}
            for part in (run.defaults, run.contents)
        )
        return cls(Identity(config, defaults, contents, run.plugins), version, stride, about)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """The inverse of `to_record`."""
        return cls(**{**record, "identity": Identity(**record["identity"])})

    def to_record(self) -> dict[str, Any]:
        """The definition as `run.json` holds it."""
        return asdict(self)
