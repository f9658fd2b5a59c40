import pytest

from emergence.datamodules import Text
from emergence.errors import UserError
from tests.tiny_hub import downloaded, save_tokenizer

ROWS = [
    ("1", "the", "DET", "2"),
    ("2-3", "birdsaw", "_", "_"),
    ("2", "bird", "NOUN", "3"),
    ("3", "saw", "VERB", "0"),
    ("4", ".", "PUNCT", "3"),
]
CONLLU = "".join(f"{n}\t{word}\t_\t{tag}\t_\t_\t{head}\t_\t_\t_\n" for n, word, tag, head in ROWS)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return save_tokenizer(tmp_path_factory.mktemp("tokenizer"), bert=True)


def sentences(tokenizer, path, content):
    path.write_text(content)
    return Text(tokenizer, treebank=str(path)).list_sentences("validation")


def test_a_word_of_several_tokens_is_one_node_of_the_dependency_tree(tokenizer, tmp_path):
    (sentence,) = sentences(tokenizer, tmp_path / "a.conllu", CONLLU)
    names = [Text(tokenizer).vocabulary[token] for token in sentence.tokens]
    assert names == ["[CLS]", "the", "b", "##i", "##r", "##d", "saw", ".", "[SEP]"]
    assert sentence.bounds.tolist() == [[1, 2], [2, 6], [6, 7], [7, 8]]
    assert sentence.heads.tolist() == [1, 2, -1, 2]
    assert sentence.punctuation.tolist() == [False, False, False, True]
    assert len(set(sentence.classes)) == 4


def test_bracketed_trees_give_depths_and_plain_brackets(tokenizer, tmp_path):
    tree = "(S (NP (DT the) (NN bird)) (VP (VB saw) (NN cat)) (-RRB- -RRB-))"
    (sentence,) = sentences(tokenizer, tmp_path / "a.ptb", tree)
    assert sentence.words == ["the", "bird", "saw", "cat", ")"]
    assert sentence.join_depth.tolist() == [1, 0, 1, 0]
    assert sentence.classes[1] == sentence.classes[3] != sentence.classes[2]


def test_a_word_that_gets_no_token_is_refused_with_its_line(tmp_path):
    tokenizer = downloaded("google-bert/bert-base-cased", "tokenizer.json")
    with pytest.raises(UserError, match=r"a\.conllu:1: .* no token of its own"):
        sentences(tokenizer, tmp_path / "a.conllu", CONLLU.replace("\tsaw", "\t\u200b"))


def test_a_treebank_that_changed_during_a_run_is_refused(tokenizer, tmp_path):
    (path := tmp_path / "a.conllu").write_text(CONLLU)
    language = Text(tokenizer, treebank=str(path))
    language.restore(language.build())
    path.write_text(CONLLU.replace("the", "a"))
    with pytest.raises(UserError, match="has changed since the run began"):
        language.list_sentences("validation")


@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-bert/bert-base-cased"])
def test_each_word_of_a_real_treebank_is_spelt_by_its_tokens(shared, name):
    path = shared / "grammars/GUM_news_nasa.conllu"
    language = Text(downloaded(name, "tokenizer.json"), treebank=str(path))
    found = language.list_sentences("validation")
    assert (len(found), sum(map(len, found))) == (50, 1266)
    for sentence in found:
        spelt = [language.decode(sentence.tokens[first:end]) for first, end in sentence.bounds]
        assert [word.replace(" ", "") for word in spelt] == sentence.words
