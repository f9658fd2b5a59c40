import copy
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emergence.datamodules import Stream, Text
from emergence.datamodules.examples import IGNORED
from emergence.datamodules.files import formats, text_files, token_file
from emergence.datamodules.files.encoder import Encoder
from emergence.errors import UserError
from tests.runs import assert_identical, fit
from tests.tiny_hub import WORDS, save_tokenizer

END = WORDS.index("<end>")
STORY = "the cat saw\nthe café.\n\nthe dog saw a bird.\n"


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return save_tokenizer(tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture(scope="module")
def bytewise():
    """A tokenizer that loses nothing, white space included, and merges within words."""
    tokenizers = pytest.importorskip("tokenizers")
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=["|"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([STORY], trainer)
    return Encoder(backend.to_str(), {"eos_token": "|"})


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def ids_of(path, documents, encoder):
    digest = token_file.tokenise(text_files.TextFiles(path, documents), encoder)
    return token_file.mapped(token_file.token_path(digest), len(encoder.names)).tolist()


@pytest.mark.parametrize(
    ("documents", "expected"),
    [
        ("file", "the cat saw\nthe café.\n\nthe dog saw a bird.|"),
        ("paragraph", "the cat saw\nthe café.|the dog saw a bird.|"),
        ("line", "the cat saw|the café.|the dog saw a bird.|"),
    ],
)
@pytest.mark.parametrize(
    "saved",
    [STORY, "\ufeff" + STORY.replace("\n", "\r\n"), "\n\n" + STORY.replace("\n", " \t\n") + "\n"],
)
def test_an_end_token_follows_each_document_however_the_file_was_saved(
    tmp_path, bytewise, documents, expected, saved
):
    write(tmp_path / "a.txt", saved)
    assert ids_of(tmp_path / "a.txt", documents, bytewise) == bytewise.backend.encode(expected).ids


@given(
    st.lists(st.sampled_from(["cat dog", "the café", "saw a"]), min_size=1, max_size=40),
    st.lists(st.sampled_from([" ", " ", "\n", " \n", "\n\n", "\n \n\n"]), min_size=40, max_size=40),
    st.sampled_from(list(text_files.SEPARATORS)),
)
def test_reading_in_blocks_gives_the_ids_of_reading_at_once(
    tmp_path_factory, bytewise, words, gaps, documents
):
    folder = tmp_path_factory.mktemp("blocks")
    for name in "ab":
        write(folder / name, "".join(word + gap for word, gap in zip(words, gaps, strict=False)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_files, "BLOCK", 20)
        in_blocks = ids_of(folder / "a", documents, bytewise)
    assert in_blocks == ids_of(folder / "b", documents, bytewise)


@pytest.mark.parametrize("unit", ["the cat saw\n", "the cat saw ", "thecatsaw..."])
def test_memory_does_not_grow_with_the_corpus_even_on_one_line(
    tmp_path, bytewise, monkeypatch, unit
):
    monkeypatch.setattr(text_files, "BLOCK", 1000)
    monkeypatch.setattr(formats, "_HEAD_CHARACTERS", 1000)
    peaks = []
    for repeats in (500, 1000, 10_000):
        write(path := tmp_path / f"{repeats}.txt", unit * repeats)
        tracemalloc.start()
        token_file.tokenise(text_files.TextFiles(path), bytewise)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


@pytest.fixture
def corpus(tmp_path):
    """Nine tenths cats, then dogs."""
    words = np.random.default_rng(0).choice(["the", "cat", "saw"], 899)
    (tmp_path / "corpus").mkdir()
    write(tmp_path / "corpus/2.txt", "dog " * 99)
    write(tmp_path / "corpus/1.txt", " ".join(words))
    return str(tmp_path / "corpus")


def test_windows_are_runs_of_the_text_and_no_held_out_token_is_trained_on(tokenizer, corpus):
    stream = Stream(Text(tokenizer, corpus, context=20, held_out=0.1))
    train, held_out = (stream.windows(s, np.arange(5000)).tokens for s in ("train", "validation"))
    dog = WORDS.index("dog")
    assert set(held_out.ravel()) == {dog, END}
    assert dog not in train and END in train
    text = Path(corpus, "1.txt").read_text() + " <end>"
    assert all(stream.language.decode(window) in text for window in train[:50])


def test_a_window_depends_on_the_seed_and_its_index_alone(tokenizer, corpus):
    language = Text(tokenizer, corpus, context=20)
    together = Stream(language).windows("train", np.arange(8)).tokens
    copied = copy.deepcopy(language)
    assert (Stream(copied).windows("train", [7, 2]).tokens == together[[7, 2]]).all()
    assert (Stream(language, seed=1).windows("train", np.arange(8)).tokens != together).any()


def test_text_is_tokenised_once_and_again_when_it_changes(tokenizer, corpus, monkeypatch):
    first = Text(tokenizer, corpus, context=20).tables["digest"]
    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "encode", lambda *_: pytest.fail("tokenised again"))
        assert Text(tokenizer, corpus, context=10).tables["digest"] == first
    write(Path(corpus, "2.txt"), "cat " * 100)
    assert Text(tokenizer, corpus, context=20).tables["digest"] != first


def test_a_resumed_run_never_reads_other_text(tokenizer, corpus, tmp_path, monkeypatch):
    tables = Text(tokenizer, corpus, context=20).tables
    monkeypatch.setenv("EMERGENCE_CACHE", str(tmp_path / "another machine"))
    write(tmp_path / "corpus/2.txt", "cat " * 99)
    resumed = Text("no longer needed", corpus, context=20)
    resumed.restore(tables)
    with pytest.raises(UserError, match="have changed since the run began"):
        Stream(resumed).windows("train", [0])


def test_a_run_on_text_resumes_to_the_same_weights(tokenizer, corpus, tmp_path, monkeypatch):
    language = ["--data.language=Text", f"--data.language.tokenizer={tokenizer}"]
    language += [f"--data.language.files={corpus}", "--data.language.context=16"]
    whole = fit(tmp_path / "whole", *language)
    fit(tmp_path / "parts", *language, "--trainer.max_steps=10")
    shutil.rmtree(token_file.token_path("").parent)
    token_file.mapped.cache_clear()
    assert_identical(fit(tmp_path / "parts", *language), whole)


def test_berts_windows_have_its_frame_which_is_never_masked(tmp_path, corpus):
    language = Text(save_tokenizer(tmp_path / "bert", bert=True), corpus, context=8)
    examples = Stream(language, "masked", masks=4).examples("train", np.arange(50))
    assert (examples.inputs[:, [0, -1]] == [WORDS.index("[CLS]"), WORDS.index("[SEP]")]).all()
    assert (examples.targets[:, [0, -1]] == IGNORED).all()
    assert (examples.targets[:, 1:-1] != IGNORED).any(0).all()


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (STORY.encode("latin-1"), {}, "not UTF-8"),
        ("the cat".encode("utf-16-le"), {}, "not UTF-8"),
        (" \n\n", {}, "holds no text"),
        (STORY, {}, "the held-out part has 1 tokens"),
        (STORY * 20, {"held_out": 0.999}, "the training part has 0 tokens"),
        (STORY, {"held_out": 0}, "held_out is 0"),
        (STORY, {"files": "absent.txt"}, "absent.txt: no such file"),
        (STORY, {"files": []}, "give data.language.files"),
        (STORY, {"template": "{output} {input}"}, "must hold {input} and then {output}"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tokenizer, tmp_path, content, settings, message):
    settings = {"files": write(tmp_path / "a.txt", content), "context": 8} | settings
    with pytest.raises(UserError, match=message):
        Stream(Text(tokenizer, **settings)).windows("train", [0])


def test_a_models_folder_without_a_tokenizer_is_refused(tmp_path):
    pytest.importorskip("transformers")
    write(tmp_path / "config.json", '{"model_type": "gpt2"}')
    with pytest.raises(UserError, match="tokenizer"):
        Text(str(tmp_path)).build()
