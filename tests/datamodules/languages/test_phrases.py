import json
import subprocess
import sys
from collections import Counter, defaultdict
from itertools import permutations, product

import numpy as np
import pytest
from scipy.stats import chisquare

from emergence.callbacks import FunctionVector, Oracle, StructuralProbe, TreeProjection, evaluate
from emergence.datamodules import Markov, Mixture, Phrases, Stream, Windows
from emergence.datamodules.examples import IGNORED
from emergence.datamodules.objectives import next_token
from emergence.datamodules.sentences import choose_sentences
from emergence.errors import UserError
from emergence.lightning_modules import Transformer
from tests.predictions import loss, miscalibration

TINY = {"context": 7, "words": 3, "depth": 1, "phrases": 2, "constituents": 2}


def phrases_of(inventory):
    return [tuple(row[row >= 0].tolist()) for row in inventory]


def prefix_probabilities(inventories, length):
    """Sum over every inventory and every sequence of its phrases."""
    probabilities = defaultdict(float)
    for phrases in inventories:
        count = length // min(map(len, phrases)) + 1
        for chosen in product(phrases, repeat=count):
            text = sum(chosen, ())
            for end in range(length + 1):
                probabilities[text[:end]] += len(phrases) ** -count / len(inventories)
    return probabilities


def enumerated(probabilities, window, words):
    prefixes = [tuple(window[: end + 1].tolist()) for end in range(len(window))]
    return [[probabilities[*p, word] / probabilities[p] for word in range(words)] for p in prefixes]


def sentences_of(windows):
    """Yield each whole sentence as its row and its positions."""
    for row, numbers in enumerate(windows.latents["sentence"]):
        for number in range(numbers.max() + 1):
            yield row, np.flatnonzero(numbers == number)


def subtree(tokens, heads, position):
    """A word and its dependents' subtrees, as nested tuples."""
    parts = (subtree(tokens, heads, child) for child in np.flatnonzero(heads == position))
    return (int(tokens[position]), *parts)


def levels_of(windows, row):
    """The distinct constituents in a window's whole sentences, from the top level down."""
    tokens, heads = windows.tokens[row], windows.latents["head"][row]
    roots = np.flatnonzero((heads < 0) & (windows.latents["sentence"][row] >= 0))
    level, levels = {subtree(tokens, heads, root) for root in roots}, []
    while level:
        levels.append(level)
        level = {part for constituent in level for part in constituent[1:]}
    return levels


def network(stream):
    return Transformer(stream.shape, width=16, heads=2).untrained(seed=1)


@pytest.mark.parametrize("inventories", [None, 1, 5])
def test_a_window_depends_only_on_its_key_and_index(inventories):
    language = Phrases(inventories=inventories)
    whole, some = language.draw(1, np.arange(20)), language.draw(1, np.array([17, 3]))
    np.testing.assert_array_equal(some.tokens, whole.tokens[[17, 3]])
    for name, values in whole.latents.items():
        np.testing.assert_array_equal(some.latents[name], values[[17, 3]])
    assert (language.draw(2, np.arange(20)).tokens != whole.tokens).any(1).all()


def test_windows_are_as_frequent_as_enumeration_of_all_inventories_says():
    language, expected = Phrases(**TINY | {"context": 5}), Counter()
    for lexicon, heads in product(permutations(range(3), 2), repeat=2):
        bodies = [body for count in (1, 2) for body in product(lexicon, repeat=count)]
        for chosen in product(bodies, repeat=2):
            weight = np.prod([0.5 * 2.0 ** -len(body) for body in chosen]) / 36
            phrases = [(head, *body) for head, body in zip(heads, chosen, strict=True)]
            for text, probability in prefix_probabilities([phrases], 5).items():
                if len(text) == 5:
                    expected[text] += 100_000 * weight * probability
    seen = Counter(map(tuple, language.draw(0, np.arange(100_000)).tokens.tolist()))
    assert seen.keys() <= expected.keys()
    assert chisquare([seen[text] for text in expected], list(expected.values())).pvalue > 0.001


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_each_level_reuses_a_few_constituents_of_the_level_below(depth):
    windows = Phrases(context=512, depth=depth, max_parts=3).draw(0, np.arange(30))
    sizes, part_counts = [], set()
    for row in range(30):
        levels = levels_of(windows, row)
        sizes.append([len(level) for level in levels])
        part_counts |= {len(each) - 1 for level in levels[:-1] for each in level}
        assert all(len({each[0] for each in level}) == len(level) for level in levels)
    assert np.max(sizes, 0).tolist() == [4] + [3] * depth
    assert part_counts == {1, 2, 3}


@pytest.mark.parametrize("shared_parts", [True, False])
def test_without_shared_parts_phrases_are_as_long_on_average_and_share_no_words(shared_parts):
    language = Phrases(shared_parts=shared_parts)
    inventories = language.draw(0, np.arange(5000)).latents["inventory"]
    assert (inventories >= 0).sum(-1).mean() == pytest.approx(1 + 1.5 * (1 + 1.5), abs=0.05)
    repeats = [len(np.unique(each[each >= 0])) < (each >= 0).sum() for each in inventories]
    assert set(repeats) == {shared_parts}
    assert chisquare(np.bincount(inventories[:, -1, 2], minlength=32)).pvalue > 0.001


@pytest.mark.parametrize(("inventories", "distinct"), [(None, 600), (3, 3), (1, 1)])
def test_documents_have_their_own_inventory_or_one_from_the_pool(inventories, distinct):
    language = Phrases(inventories=inventories)
    drawn = np.concatenate(
        [language.draw(key, np.arange(300)).latents["inventory"] for key in (0, 1)]
    )
    counts = np.unique(drawn, axis=0, return_counts=True)[1]
    np.testing.assert_allclose(counts, [600 / distinct] * distinct, rtol=0.2)


def test_the_seed_picks_the_pool_and_a_larger_pool_extends_a_smaller():
    first, larger, other = (
        Phrases(inventories=count, seed=seed).tables["words"]
        for count, seed in ((2, 1), (5, 1), (2, 2))
    )
    assert np.array_equal(first, larger[:2])
    assert not np.array_equal(first, other)


def test_a_restored_pool_is_the_one_that_is_used():
    stored, language = Phrases(inventories=2, seed=1), Phrases(inventories=2, seed=2)
    language.restore(stored.tables)
    assert np.array_equal(*(each.draw(0, np.arange(9)).tokens for each in (stored, language)))


def test_gold_trees_of_a_known_phrase():
    language = Phrases(context=9, phrases=1, inventories=1)
    # (w1 (w2 w3 w4) (w5 w6))
    words, depths = [[[1, 2, 3, 4, 5, 6, -1]]], [[[0, 1, 2, 2, 1, 2, -1]]]
    language.restore({"words": np.array(words, np.int32), "depths": np.array(depths, np.int32)})
    windows = language.draw(0, np.arange(1))
    assert windows.tokens.tolist() == [[1, 2, 3, 4, 5, 6, 1, 2, 3]]
    assert windows.latents["sentence"].tolist() == [[0, 0, 0, 0, 0, 0, -1, -1, -1]]
    assert windows.latents["head"][0, :6].tolist() == [-1, 0, 1, 1, 0, 4]
    assert windows.latents["leaf_depth"][0, :6].tolist() == [1, 2, 2, 2, 2, 2]
    assert windows.latents["join_depth"][0, :5].tolist() == [0, 1, 1, 0, 1]


@pytest.mark.parametrize("shared_parts", [True, False])
def test_sentences_are_the_inventorys_phrases_and_their_two_trees_agree(shared_parts):
    language = Phrases(words=160, depth=3, max_parts=3, shared_parts=shared_parts)
    windows = language.draw(0, np.arange(40))
    for row, places in sentences_of(windows):
        latents = {name: values[row] for name, values in windows.latents.items()}
        assert tuple(windows.tokens[row, places]) in phrases_of(latents["inventory"])
        # A word is inside the constituent of each of its ancestors, and of itself if it has parts.
        inside = []
        for place in places:
            chain = {place} if place in latents["head"] else set()
            while (place := latents["head"][place]) >= 0:
                chain.add(place)
            inside.append(chain)
        assert latents["leaf_depth"][places].tolist() == [len(chain) for chain in inside]
        joins = [len(inside[n] & inside[n + 1]) - 1 for n in range(len(places) - 1)]
        assert latents["join_depth"][places[:-1]].tolist() == joins


def test_metrics_read_the_last_whole_phrase_of_a_document():
    language = Phrases()
    sentences, left_out = choose_sentences(Stream(language), "validation", 200, 32, True, "heads")
    assert (len(sentences), left_out) == (200, 0)
    for sentence in sentences:
        assert sentence.bounds[-1, 1] > 64 - 7
        assert sentence.words == language.decode(sentence.tokens[sentence.bounds[:, 0]]).split()
        assert sentence.heads[:3].tolist() == [-1, 0, 1]
        assert (sentence.join_depth == (sentence.heads[1:] > 0)).all()
        assert (sentence.leaf_depth == 1 + (sentence.heads >= 0)).all()
    assert len({tuple(sentence.words) for sentence in sentences}) > 190
    train, test = (language.list_sentences(split)[0].tokens for split in ("train", "test"))
    assert not np.array_equal(train, test)


def test_tree_metrics_score_a_model_against_the_gold_trees():
    stream = Stream(Phrases(context=24))
    probed = evaluate(StructuralProbe(sentences=60, steps=20), stream, network(stream))
    assert 0 < probed.scalars["uuas"] < 1
    assert 0 < evaluate(TreeProjection(sentences=8), stream, network(stream)).scalars["f1"] < 1


@pytest.mark.parametrize(
    "settings", [{}, {"depth": 2, "words": 2}, {"shared_parts": False, "words": 6}]
)
def test_exact_oracles_equal_enumeration_of_all_segmentations(settings):
    language = Phrases(**TINY | settings, inventories=12)
    pool = [phrases_of(inventory) for inventory in language.tables["words"]]
    examples, whole = (
        Stream(language).examples("test", np.arange(60)),
        prefix_probabilities(pool, 8),
    )
    posterior = language.oracles()["posterior"](examples)
    informed = language.informed_oracles()["known_inventory"](examples)
    for row, task in enumerate(examples.windows.latents["task"]):
        window, own = examples.inputs[row], prefix_probabilities([pool[task]], 8)
        np.testing.assert_allclose(posterior[row], enumerated(whole, window, language.words))
        np.testing.assert_allclose(informed[row], enumerated(own, window, language.words))


def test_exact_oracles_are_calibrated_on_samples():
    assert miscalibration(Phrases(depth=3), "known_inventory", 500) < 4.5
    assert miscalibration(Phrases(words=5, inventories=200), "posterior", 1000) < 4.5
    assert miscalibration(Phrases(context=8192, inventories=3), "posterior", 2) < 4.5


def test_the_posterior_gives_no_answer_once_every_inventory_is_ruled_out():
    language = Phrases(inventories=1)
    tokens = language.draw(0, np.arange(1)).tokens
    tokens[0, 10] = np.setdiff1d(np.arange(32), tokens)[0]
    totals = language.oracles()["posterior"](next_token(Windows(tokens))).sum(-1)
    np.testing.assert_allclose(totals[0], np.arange(64) < 10)


def test_ngram_oracles_count_after_the_longest_context_that_has_occurred():
    language = Phrases(context=30, words=6, ngram=4, smoothing=0.3)
    examples = Stream(language).examples("test", np.arange(10))
    assert list(language.oracles()) == ["uniform", "unigram", "bigram", "trigram", "4gram"]
    for ngram, predict in enumerate([*language.oracles().values()][1:], 1):
        for window, rows in zip(examples.inputs.tolist(), predict(examples), strict=True):
            for end in range(1, 31):
                followers = []
                for size in range(1, min(ngram, end)):
                    context = window[end - size : end]
                    found = [window[n] for n in range(size, end) if window[n - size : n] == context]
                    followers = found or followers
                counts = np.array([followers.count(word) for word in range(6)])
                distinct = len(set(window[:end]))
                unigram = (np.bincount(window[:end], minlength=6) + distinct / 6) / (end + distinct)
                expected = (counts + 0.3 * unigram) / (len(followers) + 0.3)
                np.testing.assert_allclose(rows[end - 1], expected)


def test_oracles_come_in_order_of_loss():
    language = Phrases(context=256, inventories=50)
    losses = [loss(language, name, 100) for name in [*language.oracles(), "known_inventory"]]
    assert (np.diff(losses) < 0).all()


def test_longer_contexts_pay_only_if_parts_are_shared():
    def gain(shared_parts):
        language = Phrases(context=256, shared_parts=shared_parts)
        return loss(language, "bigram", 30) - loss(language, "4gram", 30)

    assert gain(True) > 0.05
    assert gain(False) < 0


def test_only_a_pool_has_an_optimal_oracle_and_tasks():
    assert (Phrases().bayes_optimal(), Phrases().task_prompts) == (None, None)
    assert Phrases(inventories=2).bayes_optimal() == "posterior"
    assert Phrases(inventories=2).bayes_optimal("masked") is None


@pytest.mark.parametrize("shared_parts", [True, False])
def test_a_prompt_could_begin_a_document_and_its_task_determines_the_answer(shared_parts):
    language = Phrases(inventories=3, shared_parts=shared_parts)
    prompts, predict = language.task_prompts, language.informed_oracles()["known_inventory"]
    assert prompts.pair_counts() == [4, 4, 4]
    for task, order, shots in product(range(3), permutations(range(4)), (0, 3)):
        tokens = prompts.prompt(task, order[:shots], order[:shots], order[3])
        windows = Windows(np.array([tokens]), {"inventory": language.tables["words"][[task]]})
        assert predict(next_token(windows))[0, -1, prompts.answer(task, order[3])] == 1
        assert shots or len(tokens) == 1


def test_a_shuffled_prompt_follows_one_phrases_head_with_anothers_parts():
    language = Phrases(inventories=2)
    a, b, c, _ = before = phrases_of(language.tables["words"][1])
    assert language.task_prompts.prompt(1, [0, 1], [1, 0], 2) == [a[0], *b[1:], b[0], *a[1:], c[0]]
    assert phrases_of(language.tables["words"][1]) == before


def test_function_vectors_are_measured_on_a_pool():
    stream = Stream(Phrases(phrases=8, inventories=5))
    metric = FunctionVector(shots=3, prompts=4, shuffled_prompts=2)
    assert evaluate(metric, stream, network(stream)).arrays["vectors"].shape == (5, 16)


def test_a_mixture_keeps_the_oracles_exact_and_the_prompts_its_own():
    phrases = Phrases(context=24, inventories=4, seed=0)
    mixture = Mixture({"chain": Markov(context=24, start="uniform"), "phrases": phrases})
    assert mixture.bayes_optimal() == "best"
    assert miscalibration(mixture, "best", 500) < 4.5
    assert miscalibration(mixture, "informed", 500) < 4.5
    assert mixture.task_prompts.answer(1, 2) == 3 + phrases.task_prompts.answer(1, 2)


def test_the_oracle_metric_has_the_ngrams_as_stages():
    stream = Stream(Phrases(context=24, ngram=2, inventories=2))
    scores = evaluate(Oracle(windows=8), stream, network(stream)).scalars
    assert scores["kl/uniform"] < scores["kl/bigram"] < scores["kl/posterior"]


def test_the_masked_objective_hides_words_and_has_no_oracles():
    stream = Stream(Phrases(), "masked", masks=3)
    examples = stream.examples("train", np.arange(8))
    assert ((examples.inputs == 32).sum(1) == 3).all()
    assert ((examples.inputs == 32) == (examples.targets != IGNORED)).all()
    assert stream.language.oracles("masked") == stream.language.informed_oracles("masked") == {}


@pytest.mark.parametrize("control", ["unigram", "bigram"])
def test_a_flat_control_removes_the_reuse(control):
    def distinct_words(stream):
        windows = stream.windows("train", np.arange(100))
        return np.mean([len(set(window)) for window in windows.tokens])

    language = Phrases(context=32)
    assert distinct_words(Stream(language)) < 10
    assert distinct_words(Stream(language, control=control)) > 18


def test_inspect_describes_it_without_torch():
    code = (
        "import sys; from emergence.commands.inspect import main; "
        "main(['--data.language', 'Phrases', '--data.language.inventories', '4', '--json']); "
        "assert not {'torch', 'lightning'} & set(sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    description = json.loads(shown.stdout)
    assert description["oracles"]["posterior"]["bayes_optimal"]
    assert description["sentence_lengths"]["longest"] <= 7


@pytest.mark.parametrize(
    "settings",
    [
        {"depth": 0},
        {"depth": 6},
        {"depth": 10**12, "max_parts": 1, "context": 10**12},
        {"context": 6},
        {"words": 1},
        {"words": 10**9},
        {"phrases": 0},
        {"phrases": 33},
        {"phrases": 20_000, "words": 20_000},
        {"constituents": 0},
        {"constituents": 33},
        {"min_parts": 0},
        {"max_parts": 2, "min_parts": 3},
        {"max_parts": 10**9},
        {"shared_parts": False, "words": 27},
        {"inventories": 0},
        {"inventories": 10**9},
        {"ngram": 0},
        {"ngram": 1000},
        {"smoothing": 0},
        {"smoothing": float("nan")},
    ],
)
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(UserError, match=next(iter(settings))):
        Phrases(**settings)
