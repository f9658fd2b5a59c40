"""Find a grammar's files, and hand them to the reader for their format."""

from collections.abc import Callable
from pathlib import Path

import emergence
from emergence.datamodules.files.allen_zhu import read_allen_zhu
from emergence.datamodules.files.counting import count_dependencies, count_trees
from emergence.datamodules.files.eisner import read_eisner
from emergence.datamodules.files.formats import (
    GRAMMARS,
    TREEBANKS,
    Paths,
    extension,
    find_sources,
    listed,
)
from emergence.datamodules.files.listing import Listing, show_rule
from emergence.datamodules.files.nltk_rules import FEATURES, read_nltk
from emergence.errors import require

READERS: dict[str, Callable[[list[Path], Listing], None]] = {
    "nltk": read_nltk,
    "eisner": read_eisner,
    "allen_zhu": read_allen_zhu,
    "brackets": count_trees,
    "conll": count_dependencies,
}


def shipped() -> dict[str, Path]:
    """The grammars that come with the package, by name."""
    folder = Path(emergence.__file__).parent / "configs" / "grammars"
    return {path.stem: path for path in sorted(folder.glob("*.pcfg"))}


def read_listing(paths: Paths, format: str | None = None, switches: str | None = None) -> Listing:
    """Read the rules of a shipped grammar, or of files and folders in any one format."""
    listing = Listing(", ".join(listed(paths)))
    names = [str(shipped().get(name, name)) for name in listed(paths)]
    require(names, "no grammar is named; give a file")
    for path in map(Path, names):
        require(
            path.expanduser().exists(),
            f"{path}: no such file; check the path, or name one of {', '.join(shipped())}",
        )
        require(extension(path) != ".fcfg", f"{path}: {FEATURES}")
        require(
            extension(path) != ".irtg",
            f"{path}: the rules of an Alto grammar are not plain context-free rules; "
            "write its string interpretation as a .pcfg file",
        )
    sources = find_sources(names, GRAMMARS, format)
    kind, *others = dict.fromkeys(source.format for source in sources)
    require(not others, f"{listing.source}: the files' formats differ; give those of one format")
    files = [source.path for source in sources]
    if switches is None:
        READERS[kind](files, listing)
    else:
        require(
            kind == "eisner",
            f"{listing.source}: only .gr files have switches; leave the setting out",
        )
        read_eisner(files, listing, switches)
    if listing.places and kind not in TREEBANKS:
        first = show_rule(*next(iter(listing.places)))
        listing.notes.insert(0, f"rules read: {len(listing.places):,}; the first is {first}")
    return listing
