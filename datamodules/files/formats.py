"""Find the files that a setting names, and settle the format of each."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, islice
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from emergence.datamodules.files.lines import fault, note, open_text, quoted, require_text
from emergence.errors import require

TreebankFormat = Literal["conll", "brackets"]
GrammarFormat = Literal["nltk", "eisner", "allen_zhu", TreebankFormat]
TableFormat = Literal["tsv", "csv", "semicolons", "jsonl", "json"]
PairFormat = Literal[TableFormat, "scan", "parallel"]
TextFormat = Literal["text", TableFormat, TreebankFormat]

TREEBANKS, GRAMMARS = get_args(TreebankFormat), get_args(GrammarFormat)
TABLES, PAIRS, TEXTS = get_args(TableFormat), get_args(PairFormat), get_args(TextFormat)

DELIMITERS = {"csv": ",", "semicolons": ";"}
ARROW = r"-?->|→|⟶|::=|=>"
SCAN_LINE = re.compile(r"IN:\s(.*?)\sOUT:(\s.*|)")

Paths = str | Path | Sequence[str]
"""A file, a folder, or a list of either."""

_EXTENSIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys([".cfg", ".pcfg"], ("nltk",)),
    **dict.fromkeys([".ptb", ".mrg", ".prd", ".psd"], ("brackets",)),
    **dict.fromkeys([".conllu", ".conll", ".conllx"], ("conll",)),
    **dict.fromkeys([".jsonl", ".ndjson"], ("jsonl",)),
    ".gr": ("eisner",),
    ".json": ("json", "jsonl", "allen_zhu"),
    ".tsv": ("tsv",),
    ".csv": ("csv", "semicolons", "tsv"),
    ".src": ("parallel",),
    ".txt": ("text",),
}
"""The formats that an extension may stand for, the usual one first. A `.txt` may hold any."""

_NOT_DATA = re.compile(r"\..*|(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)
_JSON_OPENING = re.compile(r'[\s\[]*+\{\s*"[^"]*"\s*:|\[[\s\[]*+("(?:[^"\\]|\\.)*+"\s*[,\]]|\d+,)')
"""More than a bracket, with which a wiki's text or a Dyck word may also begin."""

_HEAD_CHARACTERS, _HEAD_LINES = 1 << 18, 20


class Source(NamedTuple):
    """A file and its format."""

    path: Path
    format: str


def extension(path: Path) -> str:
    """The file's extension in lower case, before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def listed(paths: Paths | None) -> list[str]:
    """A setting's paths as a list."""
    return [str(paths)] if isinstance(paths, str | Path) and paths else list(paths or ())  # type: ignore[arg-type]


def find_sources(
    paths: Paths, accepted: Sequence[str], given: str | None = None, setting: str | None = "format"
) -> list[Source]:
    """List the named files, and those of each named folder in order of name.

    Args:
        paths: The files and folders.
        accepted: The formats that the caller reads. A folder gives its files of the first of these
            that it holds.
        given: The format that the user has given, if any.
        setting: The name of the setting that gives it, if there is one.
    """
    require(
        given is None or given in accepted,
        f"{setting} is {given!r}; it must be one of {', '.join(accepted)}",
    )
    sources = []
    for path in (Path(name).expanduser() for name in listed(paths)):
        require(path.exists(), f"{path}: no such file; check the path")
        files = _folder_files(path, [given] if given else accepted) if path.is_dir() else [path]
        sources += [Source(file, given or _format_of(file, accepted, setting)) for file in files]
    return sources


def _folder_files(folder: Path, accepted: Sequence[str]) -> list[Path]:
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(map(_NOT_DATA.fullmatch, path.relative_to(folder).parts))
    ]
    require(files, f"{folder}: the folder holds no file to read; check the path")
    usual = {path: _usual_format(path, accepted) for path in files}
    kind = next((each for each in accepted if each in usual.values()), None)
    if kind is None:
        return files
    if others := [path for path in files if usual[path] != kind and extension(path) != ".tgt"]:
        note(
            folder,
            f"files not of the format {kind} left out: {len(others):,}, such as {others[0].name}",
        )
    return [path for path in files if usual[path] == kind]


def _usual_format(path: Path, accepted: Sequence[str]) -> str:
    return next((each for each in _EXTENSIONS.get(extension(path), ()) if each in accepted), "")


def _format_of(path: Path, accepted: Sequence[str], setting: str | None) -> str:
    """Settle a file's format by its extension, and by its content where that leaves a choice."""
    named = [each for each in _EXTENSIONS.get(extension(path), ()) if each in accepted]
    if named == ["text"]:
        named = []
    if len(named) == 1:
        return named[0]
    with open_text(path) as file:
        head = file.read(_HEAD_CHARACTERS)
    if "\0" in head:
        require_text(path, 1, head)
    lines = (line.strip(" ") for line in head.split("\n") if line.strip())
    first_lines = list(islice((line for line in lines if not line.startswith("#")), _HEAD_LINES))
    if not first_lines and "text" not in accepted:
        raise fault(path, 0, "the file is empty; check that it is the right one")
    found = [each for each in named or accepted if first_lines and _fits(each, first_lines, head)]
    if not named and set(accepted) == set(TEXTS):  # Prose may have commas, tabs and brackets.
        found = [each for each in found if each in ("json", "jsonl", "conll")]
    for general, special in (("json", "allen_zhu"), ("json", "jsonl"), ("tsv", "conll")):
        if general in found and special in found:
            found.remove(general)
    if len(found) == 1:
        return found[0]
    if not found and (named or "text" in accepted):
        return (named or ["text"])[0]
    problem = f"it could be {' or '.join(found)}" if found else "its format is not a known one"
    remedy = f"set {setting} to" if setting else "give it the usual extension of"
    raise fault(
        path,
        0,
        f"{problem}, since it begins {quoted(first_lines[0])}; "
        f"{remedy} one of {', '.join(found or accepted)}",
    )


def _fits(kind: str, lines: list[str], head: str) -> bool:
    """Whether a file's first lines, without comments, look like a format."""

    def most(pattern: str | re.Pattern) -> bool:
        return 2 * sum(bool(re.match(pattern, line)) for line in lines) > len(lines)

    structured = bool(_JSON_OPENING.match("".join(lines)))
    match kind:
        case "nltk":
            return bool(re.match(rf"\s*(%\s*start|Grammar with \d|\S+?\s*({ARROW}))", lines[0]))
        case "eisner":
            return most(r"[\d.]+(e-?\d+)?\s+\S+\s+\S") and not _fits("conll", lines, head)
        case "allen_zhu":
            return structured and bool(re.search(r'"all"\s*:\s*\[\s*\[', head))
        case "conll":
            return most(r"\d[\d.-]*(\t[^\t]*){9}\s*$")
        case "brackets":
            line = next((line.strip() for line in lines if not line.startswith("*x*")), "")
            depths = accumulate((letter == "(") - (letter == ")") for letter in line)
            outside = (letter for letter, depth in zip(line, depths, strict=True) if depth <= 0)
            return not "".join(outside).strip(") \t")
        case "json":
            return structured
        case "jsonl":
            return structured and len(lines) > 1 and most(r'(\{\s*"|\[\s*").*[^,\s]\s*$')
        case "scan":
            return most(SCAN_LINE)
        case "tsv":
            return not structured and most(r"\s*+[^\t]++\t\s*+\S")
        case "csv" | "semicolons":
            if not (structured or _fits("tsv", lines, head)):
                with suppress(csv.Error):
                    widths = [len(row) for row in csv.reader(lines, delimiter=DELIMITERS[kind])]
                    usual = max(widths, key=widths.count)
                    return usual > 1 and widths.count(usual) >= 0.8 * len(widths)
    return False
