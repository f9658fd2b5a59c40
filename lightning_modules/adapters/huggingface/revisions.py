"""A published model's checkpoints, laid out on a step axis."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from emergence.datamodules.files.hub import import_extra
from emergence.errors import UserError, require
from emergence.run.folder import RunFolder

PYTHIA_TOKENS_PER_STEP = 1024 * 2048
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def locate(source: str, revision: str | None) -> tuple[str, str | None]:
    """The name and revision to give transformers. A folder's revisions are its subfolders."""
    path = Path(source).expanduser()
    if path.is_dir():
        path /= revision or ""
        require(
            (path / "config.json").exists(),
            f"{path} is not a run folder or a model's folder: it has no run.json or config.json",
        )
        return str(path), None
    # A path such as runs/a looks like a hub name, but a mistyped path should not be looked up on
    # the hub.
    local = path.exists() or ("/" in source and path.parent.is_dir())
    require(
        _HUB_NAME.fullmatch(source) and not local,
        f"{source} is not a run folder or a model's folder: there is no such folder",
    )
    return source, revision


def parse_revisions(text: str) -> dict[int, str | None]:
    """Parse text like `step512,checkpoint-1000,main=143000` into revisions by step, in order."""
    revisions: dict[int, str | None] = {}
    for item in map(str.strip, text.split(",")):
        if given := re.fullmatch(r"(.+)=(\d+)", item):
            revision, step = given[1], int(given[2])
        elif named := re.search(r"(?:step|checkpoint)[-_]?(\d+)(?![^\W_])", item):
            revision, step = item, int(named[1])
        else:
            raise UserError(f"the revision {item!r} names no step; write it as REVISION=STEP")
        require(
            revisions.setdefault(step, revision) == revision,
            f"{revisions[step]} and {revision} are both step {step}; write one as REVISION=STEP",
        )
    return dict(sorted(revisions.items()))


@dataclass
class Published:
    """The Hugging Face revisions that a run measures in place of snapshots of its own.

    Attributes:
        name: A hub name, or a folder's absolute path.
        revisions: The revision at each step, in order. A model that is measured without revisions
            has None, at step 0.
        tokens_per_step: The tokens in an optimiser step, or 0 if that is not known.
    """

    name: str
    revisions: dict[int, str | None]
    tokens_per_step: int

    @classmethod
    def named(cls, source: str, revisions: str | None, tokens_per_step: int | None) -> Self:
        """Build it from the options of a command line."""
        path = Path(source).expanduser()
        if not (revisions and path.is_dir()):
            locate(source, None)
        if tokens_per_step is None:
            is_pythia = source.startswith("EleutherAI/pythia-")
            tokens_per_step = PYTHIA_TOKENS_PER_STEP if is_pythia else 0
        name = str(path.resolve()) if path.is_dir() else source
        return cls(name, parse_revisions(revisions) if revisions else {0: None}, tokens_per_step)

    @classmethod
    def of(cls, folder: RunFolder) -> Self | None:
        """Read it from a run's `run.json`. The result is None for a run that was trained here."""
        if not (kept := folder.record().get("published")):
            return None
        revisions = sorted((int(step), name) for step, name in kept["revisions"].items())
        return cls(kept["name"], dict(revisions), kept["tokens_per_step"])

    @property
    def has_steps(self) -> bool:
        """Whether the steps are training steps."""
        return None not in self.revisions.values()

    def at(self, step: int) -> tuple[str, str | None]:
        """The name and revision to give transformers."""
        return locate(self.name, self.revisions[step])

    def check_joins(self, kept: Self, folder: RunFolder) -> None:
        """Refuse to add these revisions to a run of another model, or with other steps."""
        clashes = [s for s, name in self.revisions.items() if kept.revisions.get(s, name) != name]
        for same, what in (
            (kept.name == self.name, kept.name),
            (kept.has_steps == self.has_steps and not clashes, "other revisions at these steps"),
            (kept.tokens_per_step == self.tokens_per_step, f"{kept.tokens_per_step} tokens a step"),
        ):
            require(same, f"{folder.path} holds a run with {what}; choose another --run_dir")


def has_weights(name: str, revision: str | None) -> bool:
    """Whether the Hugging Face cache holds any of a revision's weights."""
    config = _cached_config(name, revision)
    return bool(config) and any(
        path.suffix in (".safetensors", ".bin") for path in Path(config).parent.iterdir()
    )


def drop_download(name: str, revision: str | None) -> None:
    """Delete a revision from the Hugging Face cache, except the files that others share."""
    if config := _cached_config(name, revision):
        cache = import_extra("huggingface_hub").scan_cache_dir()
        cache.delete_revisions(Path(config).parent.name).execute()


def _cached_config(name: str, revision: str | None) -> str:
    """The path of a revision's config in the cache, or "". Its folder is named by the commit."""
    if Path(name).is_absolute():
        return ""
    hub = import_extra("huggingface_hub")
    found = hub.try_to_load_from_cache(name, "config.json", revision=revision)
    return found if isinstance(found, str) else ""
