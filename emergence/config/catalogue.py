"""The names of what ships, each with a line of description. Nothing is imported to list them."""

import ast
import difflib
import re
from collections.abc import Collection
from itertools import takewhile
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
SHIPPED = (PACKAGE / "configs").resolve()

CLASSES: dict[str, tuple[str, str | tuple[str, ...]]] = {
    "languages": ("datamodules", "languages."),
    "metrics": ("callbacks", "metrics."),
    "networks": ("lightning_modules", ("networks.", "adapters.huggingface.")),
    "interventions": ("lightning_modules", "interventions."),
}
"""Each kind's package, and the beginnings of the names of its modules."""

KINDS = ("configs", "sweeps", *CLASSES)
_BASE_CLASSES = ("FlatPairs", "GeneratedPairs", "Intervention", "OnHeads")


def config_files(kind: str) -> dict[str, Path]:
    """The shipped `configs` or `sweeps`, by the names that the commands take."""
    home = SHIPPED / "sweeps" if kind == "sweeps" else SHIPPED
    files = {str(path.relative_to(home).with_suffix("")): path for path in home.rglob("*.yaml")}
    names = sorted((n for n in files if not n.startswith("sweeps/")), key=lambda n: ("/" in n, n))
    return {name: files[name] for name in names}


def catalogue(kind: str) -> dict[str, str]:
    """Each name of one of the `KINDS`, with the first sentence of its description."""
    if kind not in CLASSES:
        return {name: _first_sentence(_comment(path)) for name, path in config_files(kind).items()}
    package, modules = CLASSES[kind]
    found = {}
    for export in ast.parse((PACKAGE / package / "__init__.pyi").read_bytes()).body:
        if isinstance(export, ast.ImportFrom) and str(export.module).startswith(modules):
            source = PACKAGE / package / f"{str(export.module).replace('.', '/')}.py"
            for node in ast.parse(source.read_bytes()).body:
                if isinstance(node, ast.ClassDef) and node.name == export.names[0].name:
                    found[node.name] = _first_sentence(ast.get_docstring(node) or "")
    return {name: found[name] for name in sorted(found) if name not in _BASE_CLASSES}


def suggest(name: str, known: Collection[str]) -> str:
    """The known names that are near this one or, if none is, all that are not in a subfolder."""
    lower = {each.lower(): each for each in known}
    near = [lower[each] for each in difflib.get_close_matches(name.lower(), lower, 3)]
    return ", ".join(near or [each for each in known if "/" not in each])


def _comment(path: Path) -> str:
    lines = takewhile(lambda line: line.startswith("#"), path.read_text("utf-8").splitlines())
    return " ".join(line[1:] for line in lines)


def _first_sentence(text: str) -> str:
    return re.split(r"(?<!\bal\.)(?<=[.?]) ", " ".join(text.split()))[0]
