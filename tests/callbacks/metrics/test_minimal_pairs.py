import json
from pathlib import Path

import numpy as np
import pytest
import torch

import emergence
from emergence.callbacks import MinimalPairs, evaluate
from emergence.config.arguments import find_config
from emergence.datamodules import Grammar, Markov, Questions, Stream, Text
from emergence.datamodules.baselines import ngram_log_probs
from emergence.datamodules.grammars.swaps import Swaps
from emergence.errors import UserError
from emergence.lightning_modules import HuggingFace, Inputs, Transformer
from emergence.run.folder import RunFolder
from emergence.run.onset_table import onset_table
from tests.tiny_hub import downloaded, save_tiny

TESTS = Path(__file__).parents[2]
TRAIN, TEST = (str(TESTS / f"cases/agreement_{name}.pcfg") for name in ("train", "test"))
BLIMP = TESTS / "inputs/minimal_pairs.jsonl"
SWAP = [["VIs", "VIp"], ["VTs", "VTp"]]
ACROSS_PHRASE = ["the Ns P the Np [VIs]", "the Np P the Ns [VIp]"]
ACROSS_RELATIVE = ["the Ns that the Np VTp [VIs]", "the Np that the Ns VTs [VIp]"]


def table(folder, *rows):
    """A file in which each pair is a condition of its own."""
    (folder / "pairs.tsv").write_text("".join(f"{a}\t{b}\t{n}\n" for n, (a, b) in enumerate(rows)))
    return str(folder / "pairs.tsv")


def differences(path, stream, model):
    scalars = evaluate(MinimalPairs(path), stream, model).scalars
    return [scalars[f"difference/{n}"] for n in range(len(scalars) // 2)]


def random_model(stream, **settings):
    torch.manual_seed(0)
    model = Transformer(stream.shape, layers=2, width=16, heads=2, **settings).requires_grad_(False)
    for weight in model.parameters():
        weight += 0.3 * torch.randn_like(weight)
    return model.eval()


def summed(logits, ids, first):
    return sum(float(logits[at - 1].log_softmax(-1)[ids[at]]) for at in range(first, len(ids)))


def test_gpt2s_score_on_each_pair_is_that_of_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    name = downloaded("openai-community/gpt2")
    rows = [tuple(json.loads(line).values())[:2] for line in BLIMP.read_text().splitlines()]
    rows.append(("Who left?", "Whom did Ouagadougou leave it?"))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def score(text):
        ids = tokenizer(tokenizer.bos_token + text, return_tensors="pt").input_ids
        return -float(theirs(ids, labels=ids).loss) * (ids.shape[1] - 1)

    ours = differences(
        table(tmp_path, *rows), Stream(Text(name)), HuggingFace.from_pretrained(name)
    )
    assert ours == pytest.approx([score(good) - score(bad) for good, bad in rows], abs=2e-3)


def test_a_masked_model_is_scored_by_the_pseudo_log_likelihood_of_transformers(tmp_path):
    theirs, rows = (
        save_tiny(tmp_path, "bert"),
        [("the cat saw", "the bird saw"), ("a dog", "dog a")],
    )
    stream = Stream(Text(str(tmp_path), context=16), "masked")

    def score(text):
        ids, total = [2, *stream.language.encode(text), 3], 0
        for at in range(1, len(ids) - 1):
            logits = theirs(torch.tensor([[*ids[:at], 4, *ids[at + 1 :]]])).logits
            total += float(logits[0, at].log_softmax(-1)[ids[at]])
        return total

    ours = differences(table(tmp_path, *rows), stream, HuggingFace(stream.shape, str(tmp_path)))
    assert ours == pytest.approx([score(good) - score(bad) for good, bad in rows], abs=1e-3)


def test_a_sentence_ends_with_its_end_token_and_a_first_word_that_differs_is_scored(tmp_path):
    stream = Stream(Grammar(TRAIN, context=12))
    model = random_model(stream)

    def score(text):
        ids = stream.language.encode(f"{text} <eos>")
        return summed(model(torch.tensor([ids]))[0], ids, 1)

    path = table(tmp_path, ("the dog runs", "the dog"), ("the dog runs", "dog the runs"))
    assert differences(path, stream, model) == pytest.approx(
        [
            score("the dog runs") - score("the dog"),
            score("<eos> the dog runs") - score("<eos> dog the runs"),
        ],
        abs=1e-4,
    )


def test_a_model_that_was_trained_masked_reads_a_whole_window(tmp_path):
    stream = Stream(Grammar(TRAIN, context=12), "masked")
    model, following = (
        random_model(stream, causal=False),
        stream.windows("validation", [0]).tokens[0],
    )

    def score(text):
        ids = torch.tensor([*stream.language.encode(f"{text} <eos>"), *following[:8]])
        hidden = ids.repeat(4, 1).masked_fill(torch.eye(4, 12, dtype=bool), stream.shape.outputs)
        return float(model(hidden).log_softmax(-1)[range(4), range(4), ids[:4]].sum())

    [ours] = differences(table(tmp_path, ("the dog runs", "the dog run")), stream, model)
    assert ours == pytest.approx(score("the dog runs") - score("the dog run"), abs=1e-4)


def test_the_null_is_the_best_of_chance_and_the_bigram_predictor(caplog):
    stream = Stream(Grammar(TRAIN, context=16))
    conditions = {"adjacent": ["the Ns [VIs]", "the Np [VIp]"], "across": ACROSS_PHRASE}
    metric = MinimalPairs(swap=SWAP, conditions=conditions)
    summary = evaluate(metric, stream, random_model(stream))
    assert (summary.nulls["accuracy/adjacent"], summary.nulls["accuracy/across"]) == (1, 0.5)
    share = summary.scalars["accuracy/across"]
    assert summary.errors["accuracy/across"] == pytest.approx((share * (1 - share) / 199) ** 0.5)
    assert [rule.score for rule in metric.onsets()] == ["accuracy/across"]
    assert "adjacent can have no onset, since an n-gram predictor" in caplog.text


def test_the_null_of_a_text_is_counted_on_it(tmp_path):
    pytest.importorskip("tokenizers")
    (tmp_path / "a.txt").write_text("a dog runs\ntwo dogs run\n" * 200)
    stream = Stream(Text(files=str(tmp_path / "a.txt"), context=8))
    path = table(tmp_path, ("a dog runs", "a dog run"), ("two dogs runs", "two dogs run"))
    nulls = evaluate(MinimalPairs(path), stream, random_model(stream)).nulls
    assert nulls["accuracy/0"] == 1
    bigram = ngram_log_probs(stream, [stream.language.encode("<eos> a dog runs")])["bigram"]
    assert np.exp(bigram) == pytest.approx(0.5, abs=0.01)


def test_blimps_uid_is_the_condition(tmp_path):
    save_tiny(tmp_path, "gpt2")
    (tmp_path / "a.jsonl").write_text(BLIMP.read_text().replace("The", "the"))
    stream = Stream(Text(str(tmp_path), context=64))
    summary = evaluate(
        MinimalPairs(str(tmp_path / "a.jsonl")), stream, HuggingFace(stream.shape, str(tmp_path))
    )
    assert summary.nulls == {"accuracy/toy_agreement": 0.5, "difference/toy_agreement": 0}
    with pytest.raises(UserError, match=r"minimal_pairs\.jsonl:1: .* no token for 'The'"):
        evaluate(MinimalPairs(str(BLIMP)), stream, HuggingFace(stream.shape, str(tmp_path)))


def test_drawn_pairs_differ_in_one_word_and_only_the_good_one_has_a_probability():
    grammar = Grammar("agreement")
    swaps = Swaps(grammar.rules, [["Vi_sg", "Vi_pl"], ["N_sg", "N_pl"]], 20, 0)
    pairs = list(swaps.pairs({}, 30))
    assert [name for name, *_ in pairs] == ["Vi_sg-Vi_pl"] * 30 + ["N_sg-N_pl"] * 30
    for _, good, bad in pairs:
        assert grammar.probability(good.split()) > 0 == grammar.probability(bad.split())
        [words] = [
            sorted(two) for two in zip(good.split(), bad.split(), strict=True) if len({*two}) > 1
        ]
        assert words[1].startswith(words[0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "it needs pairs"),
        ({"swap": [["VIs", "V"]]}, "no symbol V"),
        ({"swap": [["NPs", "NPp"]]}, "NPs is not a word class"),
        ({"swap": [["Ns", "Np"]], "conditions": {"a": "the dog sees the [Ns]"}}, "accepts both"),
        ({"swap": SWAP, "conditions": {"a": ACROSS_RELATIVE}}, "rejects .*; set grammar"),
        ({"swap": SWAP, "conditions": {"a": "the Ns VIs"}}, "square brackets"),
        ({"swap": SWAP, "conditions": {"a": "a Ns [VIs]"}}, "has a, which is no symbol"),
        ({"path": str(BLIMP)}, r"minimal_pairs\.jsonl:1: Grammar has no word 'The'"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_training(settings, message):
    stream = Stream(Grammar(TRAIN, context=16))
    with pytest.raises(UserError, match=message):
        MinimalPairs(**settings).check(stream, random_model(stream))


def test_first_words_that_differ_need_a_token_before_them(tmp_path):
    stream = Stream(Markov())
    one, other = stream.language.vocabulary[:2]
    with pytest.raises(UserError, match="the first words differ"):
        differences(
            table(tmp_path, (f"{one} {other}", f"{other} {one}")), stream, random_model(stream)
        )


def test_training_questions_fit_both_rules_and_the_tested_ones_tell_them_apart():
    language, auxiliaries = Questions(pairs=2000, test_pairs=100), {"can", "will", "must", "may"}

    def fronted(words, at):
        return [words[at], *words[:at], *words[at + 1 :]]

    def rules(words):
        places = [at for at, word in enumerate(words) if word in auxiliaries]
        return fronted(words, places[words[2] == "that"]), fronted(words, places[0])

    seen = set()
    for pair, sentence in zip(
        language.members("train"), language.list_sentences("train"), strict=True
    ):
        *words, task = sentence.words
        output = language.decode(language.output(pair)).split()
        assert (output, output) == (rules(words) if task == "ask" else (words, words))
        seen.add((task, words[2] == "that", "that" in words))
    assert {("say", True, True), ("ask", False, True)} <= seen and ("ask", True, True) not in seen
    for condition, good, bad in language.minimal_pairs():
        words = good.partition(" ask")[0].split()
        outputs = [text.partition("<sep>")[2].split() for text in (good, bad)]
        assert outputs[0][0] != outputs[1][0]
        for output, question in zip(outputs, rules(words), strict=True):
            assert output == (question[:1] if condition == "first_word" else [*question, "<eos>"])


def test_a_prefix_model_reads_its_input_in_both_directions(tmp_path):
    stream = Stream(Questions(pairs=50, test_pairs=5))
    model, prompt = random_model(stream), "the owl can run ask <sep>"
    ids = torch.tensor([stream.language.encode(f"<bos> {prompt}")])
    logits = model(Inputs(ids, torch.tensor([7])))[0, -1, stream.language.encode("can may")]
    ours = differences(table(tmp_path, (f"{prompt} can", f"{prompt} may")), stream, model)
    assert ours == pytest.approx([float(logits[0] - logits[1])], abs=1e-4)


def test_agreement_is_learned_across_a_phrase_and_not_across_an_object_relative(tmp_path):
    pairs = {"swap": SWAP, "grammar": TEST}
    pairs["conditions"] = {"across_phrase": ACROSS_PHRASE, "across_relative": ACROSS_RELATIVE}
    config = find_config("agreement").read_text().partition("metrics:")[0]
    metrics = {"pairs": {"class_path": "MinimalPairs", "init_args": pairs}}
    metrics["oracle"] = {"class_path": "Oracle", "init_args": {"tests": {"held": {"path": TEST}}}}
    (tmp_path / "a.yaml").write_text(f"{config}metrics: {json.dumps(metrics)}")
    settings = {"data.language.path": TRAIN, "trainer.max_steps": 300, "analysis.per_decade": 8}
    run = RunFolder(emergence.fit(tmp_path / "a.yaml", settings, tmp_path / "run"))
    phrase, relative = (line for line in onset_table(run).splitlines() if "/across" in line)
    curves = run.table.curves()
    assert curves["oracle/kl/grammar"][300] < 0.05 < 0.5 < curves["oracle/on/held/kl/grammar"][300]
    assert "across_phrase" in phrase and phrase.endswith("emerged")
    assert "across_relative" in relative and "not by step 300" in relative
