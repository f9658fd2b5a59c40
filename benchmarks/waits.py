"""List what users wait for, by how far each is from the work it must do: python benchmarks/waits.py

Each line is a time in Python on one thread, and its ratio to a floor that is timed beside it. A
metric's floor is the time inside the model, a reader's is splitting the same bytes into words, and
a language's is drawing as many random ids. `growth.py` times the commands.
"""

import json
import logging
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from unittest.mock import patch

os.environ["OMP_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).parents[1]))

import numpy as np

from emergence import callbacks, datamodules, lightning_modules
from emergence.callbacks.measuring.measurement import Measurement, prepare_metrics
from emergence.config.catalogue import catalogue
from emergence.datamodules import Documents, FilteredTree, Grammar, Markov, Pairs, Stream, Text
from emergence.errors import UserError
from emergence.lightning_modules import HuggingFace, Model
from tests.devices.cases import metric_case
from timing import seconds

Line = tuple[str, float, float]
"""What was timed, its seconds, and the seconds of its floor."""

WORDS, CONTEXT, RECORDS = 30_000, 1024, 100_000
GPT2 = "openai-community/gpt2"
FEW = {"windows": 8, "sequences": 8, "prompts": 8, "donors": 1, "examples": 8, "search_examples": 2}
FEW |= {"samples": 64, "sentences": 32, "fit_windows": 8, "chunk": 8}
"""Large inputs get few examples. Further ones take more time, at the same ratio."""


def write_files(home: Path, count: int) -> dict[str, Path]:
    """A file of each format, with `count` records."""
    rng = random.Random(count)
    rows = [[f"w{rng.randrange(min(WORDS, count))}" for _ in range(8)] for _ in range(count)]
    halves = [(" ".join(row[:4]), " ".join(row[4:])) for row in rows]
    conll = "{0}\t{1}\t_\tT{0}\t_\t_\t{2}\t_\t_\t_\n"
    lines = {
        "tsv": map("\t".join, halves),
        "csv": map(",".join, halves),
        "jsonl": (json.dumps({"input": one, "output": other}) for one, other in halves),
        "txt": map(" ".join, rows),
        "mrg": ("(S " + " ".join(f"(T{n} {w})" for n, w in enumerate(row)) + ")" for row in rows),
        "conllu": ("".join(conll.format(n + 1, w, n) for n, w in enumerate(row)) for row in rows),
        "gr": (f"1\tROOT\t{one}" for one, _ in halves),
        "pcfg": ("S -> " + " ".join(map(repr, row[:4])) for row in rows),
    }
    for suffix, own in lines.items():
        (home / f"{count}.{suffix}").write_text("\n".join(own))
    return {suffix: home / f"{count}.{suffix}" for suffix in lines}


def once(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def readers(home: Path) -> Iterator[Line]:
    for count in (1000, RECORDS):
        for suffix, path in write_files(home, count).items():
            kind = Pairs if suffix in ("tsv", "csv", "jsonl") else Grammar
            language = Text(files=str(path)) if suffix == "txt" else kind(str(path))
            floor = seconds(lambda own=path: [line.split() for line in own.read_text().split("\n")])
            yield f"read {count:,} records of .{suffix}", once(language.build), floor


def odd_files(home: Path) -> Iterator[Line]:
    """Files on which a careless pattern takes quadratic time. Some of them are refused."""
    odd = {
        "long_line.csv": "a b " * RECORDS,
        "long_ids.tsv": "x\ta\tb\n" + f"{'1' * RECORDS}x\ta\tb\n" * 2,
        "line_breaks.csv": 'a,"b\nc"\n' * (RECORDS // 10),
        "curly.cfg": f"S -> '{'’ ' * RECORDS}'",
        "commas.mrg": f"(S (ID a{',' * RECORDS} x))",
        "bars.gr": "1 ROOT {a" + "|" * RECORDS,
    }

    def read(path: Path) -> None:
        with suppress(UserError):
            (Pairs if path.suffix.endswith("sv") else Grammar)(str(path)).build()

    for name, text in odd.items():
        (home / name).write_text(text, "utf-8")
        yield f"read {name}", once(partial(read, home / name)), seconds(partial(list, text))


def languages(home: Path) -> Iterator[Line]:
    """Half a million tokens in batches of 32, as training draws them."""
    given = {"Pairs": {"path": f"{home}/1000.tsv"}, "Text": {"files": f"{home}/1000.txt"}}
    given["Mixture"] = {
        "parts": {"documents": Documents(context=64), "tasks": datamodules.Tasks(context=64)}
    }
    for name in catalogue("languages"):
        kind = getattr(datamodules, name)
        own = {item.name for item in fields(kind)}
        sizes = {
            "context": CONTEXT,
            "subjects": WORDS // 3,
            "verbs": WORDS // 3,
            "objects": WORDS // 3,
        }
        large = {setting: size for setting, size in sizes.items() if setting in own}
        for size, settings in (("default", {}), ("large", large or {"depth": 10})):
            try:
                stream = Stream(kind(**given.get(name, {}), **settings))
                stream.examples("train", np.arange(32))
            except (UserError, TypeError):  # It has no such size.
                continue
            shape, rng = (32, stream.language.context), np.random.default_rng(0)
            batches = 500_000 / (shape[0] * shape[1])
            ours = seconds(partial(stream.examples, "train", np.arange(32)))
            floor = seconds(partial(rng.integers, 100, size=shape))
            yield f"draw {name}, {size}", ours * batches, floor * batches


def evaluation(name: str, metric: callbacks.Metric, stream: Stream, model: Model) -> Iterator[Line]:
    inside, run = [0.0], Model.run

    def timed(*arguments: object, **named: object) -> object:
        began = time.perf_counter()
        trace = run(*arguments, **named)
        inside[0] += time.perf_counter() - began
        return trace

    try:
        measurement: Measurement = prepare_metrics({"it": metric}, stream, model)["it"]
    except UserError:  # It does not apply to this language or model.
        return
    with patch.object(Model, "run", timed):
        spent = once(partial(measurement, model))
    if inside[0]:
        yield f"measure {name}", spent, inside[0]


def metrics(home: Path) -> Iterator[Line]:
    large = {
        "Documents": Documents(CONTEXT, *[WORDS // 3] * 3),
        "Markov": Markov(context=CONTEXT),
        "FilteredTree": FilteredTree(depth=8),
    }
    text = Text(GPT2, f"{home}/1000.txt", 64, held_out=1, treebank=f"{home}/1000.conllu")
    gpt2 = HuggingFace.from_pretrained(GPT2)
    for name in catalogue("metrics"):
        case, kind = metric_case(name), getattr(callbacks, name)
        data = dict(case["data"])
        given = data.pop("language")
        small = getattr(datamodules, given["class_path"])(**given.get("init_args", {}))
        few = {n: size for n, size in FEW.items() if n in {item.name for item in fields(kind)}}
        needed = {n: value for n, value in case["metric"].items() if n == "swap"}
        network = getattr(lightning_modules, case.get("network_class", "Transformer"))
        causal = {n: value for n, value in case["network"].items() if n == "causal"}
        for size, language, settings in (
            ("default", small, {}),
            ("large", large.get(given["class_path"]), few),
        ):
            if language is not None:
                stream = Stream(language, **data)
                model = network(stream.shape, **causal).eval().requires_grad_(False)
                yield from evaluation(f"{name}, {size}", kind(**needed, **settings), stream, model)
        if name in ("Validation", "Induction", "InductionOrder", "StructuralProbe"):
            yield from evaluation(f"{name}, GPT-2", kind(**few), Stream(text), gpt2)


def main(home: Path) -> None:
    os.environ["EMERGENCE_CACHE"] = str(home / "cache")
    logging.disable(logging.WARNING)
    for group in (readers, odd_files, languages, metrics):
        for name, spent, floor in sorted(group(home), key=lambda line: -line[1] / line[2]):
            print(f"{name:44}{spent:8.2f} s{spent / floor:8.1f} ×", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
