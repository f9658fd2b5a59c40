import pytest

from emergence.datamodules import Text
from emergence.errors import UserError
from tests.tiny_hub import downloaded, save_tokenizer


def language_of(tokenizer, path, content, **settings):
    path.write_text(content)
    return Text(tokenizer, tasks=str(path), **settings)


def test_a_prompt_shows_the_chosen_answers_and_stops_before_the_answers_space(tmp_path):
    tokenizer = downloaded("openai-community/gpt2", "tokenizer.json")
    pairs = "France\tParis\nBurkina Faso\tOuagadougou\n{0}\tRome\n"
    language = language_of(tokenizer, tmp_path / "a.tsv", pairs)
    prompts = language.task_prompts
    assert prompts.pair_counts() == [3]
    assert language.decode(prompts.prompt(0, [0, 2], [2, 0], 1)) == (
        "<|endoftext|>Q: France\nA: Rome\n\nQ: {0}\nA: Paris\n\nQ: Burkina Faso\nA:"
    )
    assert language.decode(prompts.prompt(0, [], [], 0)) == "<|endoftext|>Q: France\nA:"
    assert language.decode([prompts.answer(0, 0)]) == " Paris"
    assert language.decode([prompts.answer(0, 1)]) in (" O", " Ou")


def test_an_answer_with_no_token_of_its_own_is_refused_with_its_line(tmp_path):
    path, template = tmp_path / "a.tsv", "{input}{output}."
    language = language_of(save_tokenizer(tmp_path), path, "c\tat\n", template=template)
    with pytest.raises(UserError, match=r"a\.tsv:1: the answer 'at' does not begin with a token"):
        language.task_prompts.pair_counts()
