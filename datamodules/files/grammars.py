"""Find a grammar file, and hand it to the reader for its extension."""

from collections.abc import Callable
from pathlib import Path

import emergence
from emergence.datamodules.files.allen_zhu import read_allen_zhu
from emergence.datamodules.files.counting import count_dependencies, count_trees
from emergence.datamodules.files.eisner import read_eisner
from emergence.datamodules.files.listing import Listing
from emergence.datamodules.files.nltk_rules import FEATURES, read_nltk
from emergence.errors import require

READERS: dict[str, Callable[[Path], Listing]] = {
    ".cfg": read_nltk,
    ".pcfg": read_nltk,
    ".gr": read_eisner,
    ".json": read_allen_zhu,
    ".ptb": count_trees,
    ".mrg": count_trees,
    ".conllu": count_dependencies,
}


def shipped() -> dict[str, Path]:
    """The grammars that come with the package, by name."""
    folder = Path(emergence.__file__).parent / "configs" / "grammars"
    return {path.stem: path for path in sorted(folder.glob("*.pcfg"))}


def locate(name: str | Path) -> Path:
    """Resolve a path, or the name of a shipped grammar, to a file."""
    return shipped().get(str(name)) or Path(name).expanduser()


def read_listing(path: Path, switches: str | None = None) -> Listing:
    """Read the rules from a file in any supported format."""
    suffix = path.suffix.lower()
    require(suffix != ".fcfg", f"{path}: {FEATURES}")
    require(
        suffix != ".irtg",
        f"{path}: the rules of an Alto grammar are not plain context-free rules; "
        "write its string interpretation as a .pcfg file",
    )
    require(
        suffix in READERS,
        f"{path}: not a known kind of grammar file; end its name in one of {', '.join(READERS)}, "
        f"or name a shipped grammar: {', '.join(shipped())}",
    )
    if switches is None:
        return READERS[suffix](path)
    require(suffix == ".gr", f"{path}: only .gr files have switches; leave the setting out")
    return read_eisner(path, switches)
