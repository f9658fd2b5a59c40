import numpy as np
import pytest

from emergence.datamodules.files import bigram_counts
from emergence.datamodules.files.bigram_counts import count_bigrams
from emergence.errors import UserError


def count(tmp_path, content, most=10):
    (tmp_path / "text.txt").write_bytes(content)
    words, counts = count_bigrams(tmp_path / "text.txt", most)
    return words, counts.tolist()


@pytest.mark.parametrize(
    "content",
    [
        "a b a é\nb a\n".encode(),
        "a b a é\r\nb a".encode("utf-8-sig"),
        "\n\n a\tb  a é \n\n\rb\xa0a  \n".encode(),
    ],
)
def test_counts_do_not_depend_on_how_the_text_was_saved(tmp_path, content, monkeypatch):
    monkeypatch.setattr(bigram_counts, "CHUNK_WORDS", 2)
    assert count(tmp_path, content) == (["a", "b", "é"], [[1, 1, 1], [2, 0, 0], [0, 1, 0]])


def test_rare_words_join_the_texts_own_unknown_word(tmp_path):
    words, counts = count(tmp_path, b"<unk> a <unk> a <unk> b c", most=2)
    assert (words, counts) == (["<unk>", "a"], [[3, 2], [2, 0]])
    assert np.array_equal(np.sum(counts, 0), np.sum(counts, 1))


def test_another_encoding_is_refused_by_name(tmp_path):
    with pytest.raises(UserError, match="not UTF-8"):
        count(tmp_path, "a b é".encode("utf-16"))
