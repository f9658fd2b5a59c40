"""The code of docs/extending.md, run as it stands there and as it stood in each release."""

import doctest
import importlib
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from emergence.callbacks import evaluate
from emergence.datamodules import Stream
from emergence.lightning_modules import Transformer
from emergence.run.folder import RunFolder

PAGES = {
    "today": Path(__file__).parents[1] / "docs/extending.md",
    "0.1.0": Path(__file__).parent / "released/extending-0.1.0.md",
}


@pytest.fixture(scope="module", params=PAGES)
def blocks(request):
    page = PAGES[request.param].read_text(encoding="utf-8")
    return re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module", autouse=True)
def run(tmp_path_factory, blocks):
    """Save the blocks that name a file, and run the commands beside them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("page"))
        patch.setattr(sys, "path", list(sys.path))
        for _, code in blocks:
            if named := re.match(r"# (\S+)\n", code):
                Path(named[1]).write_text(code, encoding="utf-8")
        for _, command, *arguments in map(shlex.split, dict(blocks)["sh"].splitlines()):
            importlib.import_module(f"emergence.commands.{command}").main(arguments)
        yield RunFolder("runs/fibonacci")
    for name in ("fibonacci", "attention_sink", "temperature"):
        sys.modules.pop(name, None)


def test_the_plugged_in_metric_logs_the_same_values_live_and_afterwards(run):
    curves = run.table.curves()
    assert list(curves["sink/score"]) == list(curves["oracle/kl/exact"]) == run.snapshot_steps()
    assert curves["later/score"] == curves["sink/score"]
    assert 0 < curves["sink/score/standard_error"][20] < 0.01


def test_the_example_oracle_is_the_distribution_of_the_example_sampler():
    language = importlib.import_module("fibonacci").Fibonacci()
    examples = Stream(language).examples("validation", np.arange(500))
    distribution, next_tokens = language.exact(examples)[:, :-1], np.eye(7)[examples.inputs[:, 1:]]
    for probability in np.unique(distribution):
        assert next_tokens[distribution == probability].mean() == pytest.approx(
            probability, abs=0.01
        )


def test_the_example_metric_gives_uniform_attention_its_null():
    stream = Stream(importlib.import_module("fibonacci").Fibonacci())
    model = Transformer(stream.shape).requires_grad_(False)
    for block in model.blocks:
        block.attention.qkv.weight.zero_()
    summary = evaluate(importlib.import_module("attention_sink").AttentionSink(), stream, model)
    assert summary.scalars["score"] == pytest.approx(summary.nulls["score"], rel=1e-4)


def test_the_notebook_calls_give_what_the_page_shows(blocks):
    example = doctest.DocTestParser().get_doctest(dict(blocks)["pycon"], {}, "notebook", None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed
