"""Replace a report's files, but never a file that the user has added or edited."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from emergence.core.atomic import replacing, write_text
from emergence.core.digests import digest
from emergence.errors import require

LISTING = ".written"
"""This file lists what a report wrote, as lines `NAME DIGEST`. Format 1 has only the names."""


def _listed(folder: Path) -> list[str]:
    listing = folder / LISTING
    return listing.read_text("utf-8", "replace").splitlines() if listing.is_file() else []


def _is_ours(path: Path, listed: list[str]) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    return path.name in listed or f"{path.name} {digest(path.read_bytes())}" in listed


def check_ours(folder: Path, names: Iterable[str]) -> None:
    """Raise a `UserError` if one of these files exists and is not as a report left it."""
    listed = _listed(folder)
    for path in (folder / name for name in names):
        require(
            not (path.exists() or path.is_symlink()) or _is_ours(path, listed),
            f"{path} was not written by emergence report, or has been edited since; move it, or "
            "give --output another folder",
        )


def replace_report(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write these files, and remove those of the last report that no longer apply."""
    check_ours(folder, files)
    before, lines = _listed(folder), [f"{name} {digest(files[name])}" for name in files]
    # List both reports' files while writing, so that all are still recognised as ours after an
    # interruption.
    write_text(folder / LISTING, "\n".join(before + lines))
    for name, content in files.items():
        with replacing(folder / name) as temporary:
            temporary.write_bytes(content)
    earlier = {line.partition(" ")[0] for line in before} - files.keys()
    for path in folder.iterdir():
        if path.name in earlier and _is_ours(path, before):
            path.unlink()
    write_text(folder / LISTING, "\n".join(lines))
