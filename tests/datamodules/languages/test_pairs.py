import numpy as np
import pytest

from emergence.core.arrays import load_arrays, save_arrays
from emergence.datamodules import Pairs, Stream
from emergence.datamodules.examples import IGNORED
from emergence.datamodules.files import pairs as pair_files
from emergence.datamodules.files import rows
from emergence.errors import UserError
from tests.cases.syntax import PAIRS

CLEAN = [(["a", "é"], ["f", "(", "x", ",", "y", ")"]), (['"', "b", '"'], ["z"])]


def read_pairs(path):
    return [(pair.first.split(), pair.second.split()) for pair in pair_files.read_pairs(path)]


def save(folder, **files):
    for suffix, text in files.items():
        (folder / f"pairs.{suffix}").write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(folder / f"pairs.{next(iter(files))}")


def texts(stream, split, indices):
    return [stream.language.decode(row) for row in stream.windows(split, indices).tokens]


@pytest.mark.parametrize(
    "files",
    [
        {"tsv": 'a é\tf ( x , y )\tcase\n" b "\tz\tcase\n'},
        {"TSV": '\ufeff\r\n a  é \t f ( x , y ) \r\n\t\t\r\n" b "\tz'},
        {"tsv": 'a é\t"f ( x , y )"\r""" b """\t"z"\r'},
        {"tsv": 'Input\tOutput\na é\t"f ( x\n,\ty\n)"\n" b "\tz\n'},
        {"tsv": '\t0\t1\n7\ta é\tf ( x , y )\n3\t" b "\tz\n'},
        {"csv": 'output,id,input\n"f ( x , y )",k,a é\nz,l,""" b """\n'},
        {"csv": 'input;output\na é;f ( x , y )\n""" b """;z\n'},
        {"train": 'IN: a é OUT: f ( x , y )\nIN: " b " OUT: z\n'},
        {
            "json": '{"examples": [{"src": "a e\\u0301", "tgt": "f ( x , y )"},\n'
            '{"src": ["\\"", "b", "\\""], "tgt": "z"}], "name": "toy"}'
        },
        {"src": 'a é\n" b "\n', "tgt": "f ( x , y )\nz\n"},
        {"SRC": '\ufeff\na é \r\n\r\n" b "\r\n\r\n', "TGT": "f ( x , y )\n\nz"},
    ],
)
def test_files_as_people_save_them_give_the_same_pairs(tmp_path, files):
    assert read_pairs(save(tmp_path, **files)) == CLEAN


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tsv": "a\tx\n\nb x\nc y\n"}, "pairs.tsv:3: the row has no output.*2 of 3 pairs"),
        ({"tsv": "a\t\tcase\n"}, "pairs.tsv:1: the row has no output"),
        ({"tsv": "0\ta\tx\n1\tb\ty\n2\tc\tz\n"}, "seems to number the rows; give .* in columns"),
        ({"tsv": "q7\ta\tx\nq1\tb\ty\nq4\tc\tz\n"}, "seems to number the rows"),
        ({"tsv": "sentence\tquestion\tanswer\na\tb\tc\n"}, "could be sentence or question"),
        ({"json": '[{"a": "x", "b": "y"}]'}, "its fields are a, b; give .* in columns"),
        ({"csv": 'a,x\nb,"y\nc,z\n'}, "pairs.csv:2: a quote is never closed"),
        ({"csv": "a;f(x,y)\nb;g(x,y)\n"}, "could be csv or semicolons.*set format"),
        ({"tsv": "\n \n"}, "holds no pairs"),
        ({"tsv": "é\tx".encode("latin-1")}, "save it as UTF-8"),
        ({"tsv": "a\tx".encode("utf-16-le")}, "save it as UTF-8"),
        ({"src": "a\n"}, "pairs.tgt: no such file"),
        ({"src": "a\nb\n", "tgt": "x\n"}, "2 lines and .* has 1"),
        ({"src": "a\n\nb\nc\n", "tgt": "x\ny\n\nz\n"}, "line 2 is blank in only one"),
        ({"tsv": "a\tx\nb c d\tx y z w\nb c\tx y z\n"}, "tsv:2: .* takes 9 tokens; raise"),
        ({"tsv": "a\tx\na\ty\n"}, "one distinct input"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        Pairs(save(tmp_path, **files), context=6).build()


def test_numbers_and_quotes_may_be_the_words_themselves(tmp_path):
    assert read_pairs(save(tmp_path, tsv="1\tone\n2\ttwo\n3\tthree\n"))[2] == (["3"], ["three"])
    assert read_pairs(save(tmp_path, tsv='" a\tx "\n')) == [(['"', "a"], ["x", '"'])]


def test_a_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(rows, "MAX_DATA_BYTES", 100)
    with pytest.raises(UserError, match="over the limit"):
        read_pairs(PAIRS)


@pytest.mark.parametrize("padding", [0, 2])
def test_the_loss_is_on_the_output_and_the_prefix_stops_before_it(tmp_path, padding):
    path = save(tmp_path, tsv="a b\tx <eos>\n")
    language = Pairs(path, {"validation": path}, context=6 + padding)
    examples = Stream(language).examples("train", [0])
    assert language.vocabulary == ["<bos>", "<sep>", "<eos>", "a", "b", "x", "<eos>"]
    assert examples.inputs.tolist() == [[0, 3, 4, 1, 5, 6] + [2] * padding]
    assert examples.targets.tolist() == [[IGNORED] * 3 + [5, 6, 2] + [IGNORED] * padding]
    assert examples.windows.latents["prefix"].tolist() == [4]
    (sentence,) = language.list_sentences("train")
    assert (sentence.tokens.tolist(), sentence.words) == ([0, 3, 4, 1], ["a", "b"])
    assert (sentence.bounds.tolist(), sentence.prefix) == ([[1, 2], [2, 3]], 4)


def test_the_masked_objective_hides_words_and_never_the_padding(tmp_path):
    path = save(tmp_path, tsv="a b\tx\n")
    stream = Stream(Pairs(path, {"validation": path}, context=8), "masked", masks=8)
    targets = stream.examples("train", [0]).targets
    assert targets.tolist() == [[IGNORED, 3, 4, IGNORED, 5] + [IGNORED] * 3]


def test_each_pass_takes_every_pair_once_in_a_new_order():
    stream = Stream(Pairs(PAIRS, {"validation": PAIRS}))
    drawn = texts(stream, "train", np.arange(72))
    assert len(set(drawn[:36])) == len(set(drawn[36:])) == 36
    assert drawn[:36] != drawn[36:]
    assert texts(stream, "train", [40, 2]) == [drawn[40], drawn[2]]


def test_no_held_out_input_is_trained_on_whatever_the_seed(tmp_path):
    path = save(tmp_path, tsv="".join(f"w{n % 20}\tx{n}\n" for n in range(60)))
    first, second = (Stream(Pairs(path, held_out=0.25), seed=seed) for seed in (0, 1))
    trained, held, held_again = (
        {text.split()[1] for text in texts(stream, split, np.arange(60))}
        for stream, split in [(first, "train"), (first, "validation"), (second, "validation")]
    )
    assert (len(trained), len(held), len(trained | held)) == (15, 5, 20)
    assert held == held_again


def test_a_run_keeps_its_pairs_when_the_files_are_gone(tmp_path):
    original = Pairs(PAIRS, {"test": save(tmp_path, tsv="né\tx\n")})
    save_arrays(tmp_path / "language.npz", original.tables)
    moved = Pairs("gone.tsv")
    moved.restore(load_arrays(tmp_path / "language.npz"))
    assert texts(Stream(moved), "train", np.arange(9)) == texts(Stream(original), "train", range(9))
    assert texts(Stream(moved), "test", [0])[0].startswith("<bos> né <sep> x <eos>")


def test_the_public_files_have_their_published_lengths(shared):
    cogs = read_pairs(shared / "grammars/cogs-val-500.tsv")
    pcfg_set = read_pairs(shared / "grammars/pcfgset-val-500.src")
    assert len(cogs) == len(pcfg_set) == 500
    assert np.mean([len(source) for source, _ in cogs]) == 7.742
    assert np.mean([list(map(len, pair)) for pair in pcfg_set], 0).tolist() == [10.754, 8.198]
    assert not any("in_distribution" in target for _, target in cogs)
