"""What each timed score means, in plain words, for the terminal, TensorBoard and the report."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from emergence.run.definition import Definition


class Meaning(NamedTuple):
    """A timed score in words.

    Attributes:
        mechanism: What it shows to have emerged.
        quantity: What it is, for a figure's axis.
        measures: A sentence on how it is measured.
        null: Its null, as a noun phrase.
        headline: Whether it is its metric's main score. Others are shown under that one.
    """

    mechanism: str
    quantity: str
    measures: str = ""
    null: str = ""
    headline: bool = True


_UNMATCHED = "the same score when the two halves no longer match"
_REPEAT = "On a sequence that is repeated once,"
_INDUCTION = Meaning(
    "Induction head",
    "prefix matching",
    f"{_REPEAT} prefix matching is the best head's attention from a token to the one that "
    "followed it before.",
    _UNMATCHED,
)
_PREVIOUS = Meaning(
    "Previous-token head",
    "attention to the previous token",
    "It is the best head's attention to the token just before.",
    "that head's attention on the position before or after that token, whichever is higher",
    False,
)
_RECALL = Meaning(
    "Copying",
    "recall accuracy",
    f"{_REPEAT} recall is how often the model predicts the token that came next before.",
    f"the higher of chance and {_UNMATCHED}",
    False,
)
_GRAMMATICAL = "The sequence is in a grammatical order."

MEANINGS: dict[str, dict[str, Meaning]] = {
    "Acceptance": {
        "accepted": Meaning(
            "Grammatical samples",
            "share accepted",
            "It is the share of the model's own samples that the grammar's parser accepts, "
            "as a sentence or, if cut off, as the start of one.",
            "that share for the exact bigram predictor",
        ),
    },
    "AncestorProbe": {
        r"height(\d+)": Meaning(
            "Ancestor at height {}",
            "probe accuracy",
            "It is how often a probe reads a leaf's ancestor from the best layer.",
            "the better of a probe on an untrained model and the commonest ancestor",
        ),
    },
    "AttentionHeight": {
        r"height(\d+)": Meaning(
            "Attention at height {}",
            "share of attention",
            "It is the best layer's attention on leaves whose lowest common ancestor with the "
            "query has that height.",
            "uniform attention",
        ),
    },
    "Circuit": {
        "necessity": Meaning(
            "Necessary circuit",
            "accuracy lost",
            "It is the accuracy that is lost when a small set of heads is ablated.",
            "what random sets of as many heads lose",
        ),
        "behaviour": Meaning(
            "The circuit's behaviour",
            "accuracy",
            "It is the accuracy on the behaviour that the circuit is to explain.",
            "the accuracy with every head ablated",
            False,
        ),
    },
    "ContextPatching": {
        "score": Meaning(
            "Context patching",
            "gain in accuracy",
            "It is the accuracy that a bare query gains from the residual stream of a prompt "
            "that shows its answer.",
            "the best of 0 and patches with another answer or another cue",
        ),
    },
    "ExactMatch": {
        "accuracy": Meaning(
            "Exact outputs",
            "exact-match accuracy",
            "It is the share of inputs for which greedy decoding gives the whole output.",
            "always giving the commonest output",
        ),
    },
    "FunctionVector": {
        "score": Meaning(
            "Function vector",
            "gain in zero-shot accuracy",
            "It is the accuracy that a bare query gains from a few heads' mean output on the "
            "task's prompts.",
            "the best of 0, another task's vector and a random vector",
        ),
        "few_shot_accuracy": Meaning(
            "In-context learning",
            "few-shot accuracy",
            "It is the accuracy after a few examples of the task.",
            "the zero-shot accuracy",
            False,
        ),
    },
    "Hydra": {
        "repair": Meaning(
            "Self-repair",
            "share repaired",
            "It is the share of an ablated layer's or head's effect on the true token that later "
            "layers make up.",
            "0, which layers that do not respond give",
        ),
    },
    "Induction": {
        "prefix_matching": _INDUCTION,
        "previous_token": _PREVIOUS,
        "duplicate_token": Meaning(
            "Duplicate-token head",
            "attention to the duplicate",
            f"{_REPEAT} it is the best head's attention to the same token before.",
            _UNMATCHED,
            False,
        ),
        "recall_accuracy": _RECALL,
        "grammatical/prefix_matching": _INDUCTION._replace(
            mechanism="Induction head on grammatical text",
            measures=f"{_INDUCTION.measures} {_GRAMMATICAL}",
            headline=False,
        ),
        "grammatical/recall_accuracy": _RECALL._replace(
            mechanism="Copying of grammatical text", measures=f"{_RECALL.measures} {_GRAMMATICAL}"
        ),
    },
    "InductionOrder": {
        r"accuracy/k(\d+)": Meaning(
            "Induction of order {}",
            "accuracy",
            "It is how often the model tells a repeated k-gram from three decoys that differ in "
            "their first token.",
            "1/4, the most that a lower order scores",
        ),
        "duplicate_token/k1": Meaning(
            "Duplicate-token head",
            "attention to the duplicate",
            f"{_REPEAT} it is the best head's attention to the same token before, which is the "
            "order score of Rohweder et al.",
            _UNMATCHED,
            False,
        ),
        r"attention/k(\d+)": Meaning(
            "Induction head of order {}",
            "attention",
            "It is the best head's attention on the token that followed the repeated k-gram.",
            "1/4, the most that a lower order scores",
            False,
        ),
    },
    "MinimalPairs": {
        "accuracy/(.+)": Meaning(
            "Minimal pairs, {}",
            "share of pairs right",
            "It is the share of pairs whose grammatical sentence is the more probable.",
            "the best of chance and the unigram and bigram predictors",
        ),
    },
    "MinimalParameters": {
        "previous_token": Meaning(
            "Previous-token attention",
            "attention to the previous token",
            "It is read from the weights of the minimal model.",
            "uniform attention",
        ),
    },
    "StatisticalInduction": {
        "prefix_matching": Meaning(
            "Statistical induction head",
            "prefix matching",
            "It is the attention on the tokens that followed the current context earlier in the "
            "window, in the head that is furthest above its null.",
            "the higher of uniform attention and its attention on another window's matches",
        ),
        "previous_token": _PREVIOUS,
    },
    "StructuralProbe": {
        "long_edges": Meaning(
            "Syntax geometry",
            "long edges found",
            "It is the share of dependency edges between words three or more apart that a linear "
            "probe finds.",
            "the best of six controls, among them an untrained model",
        ),
        "spearman": Meaning(
            "Syntax geometry",
            "rank correlation",
            "It is the rank correlation of a linear probe's distances with those in the gold tree.",
            "the best of six controls, among them an untrained model",
        ),
    },
    "TreeProjection": {
        "rank_gap": Meaning(
            "Tree structure",
            "rank gap",
            "Spans are ranked by how much they depend on their context. It is how much lower those "
            "of the model's tree rank than those of a tree from a shuffled chart.",
            "the highest of 0, an untrained model's gap and the part that the gold trees do not "
            "explain",
        ),
    },
    "ValidMass": {
        "mass": Meaning(
            "Grammatical next tokens",
            "probability on valid tokens",
            "It is the model's probability on the tokens that the language allows next.",
            "the higher of that for uniform guessing and for the unigram predictor",
        ),
    },
}
"""For each of our metrics, the meaning of each score that matches a pattern."""

_EDELMAN, _GARNIER = "Edelman et al. (arXiv 2402.11004)", "Garnier-Brun et al. (arXiv 2408.15138)"
_ROHWEDER = "Rohweder, Dutta and Gurevych (arXiv 2603.06592)"
_AOYAMA, _TODD = "Aoyama, Wilcox and Schneider (arXiv 2511.16893)", "Todd et al. (arXiv 2310.15213)"

SOURCES = {
    **dict.fromkeys(["AncestorProbe", "FilteredTree"], _GARNIER),
    **dict.fromkeys(["ContextPatching", "StreamErasure", "ValidMass", "Documents"], _ROHWEDER),
    **dict.fromkeys(["MinimalParameters", "Markov"], _EDELMAN),
    **dict.fromkeys(["Induction", "Repetition"], _AOYAMA),
    "Circuit": "Wang et al. (arXiv 2211.00593)",
    "FunctionVector": _TODD,
    "Hydra": "McGrath et al. (arXiv 2307.15771)",
    "StructuralProbe": "Hewitt and Manning (2019)",
    "TreeProjection": "Murty et al. (arXiv 2211.01288)",
}
"""The paper that a metric or language is adapted from. Those that are our own have no entry."""


def kind_of(definitions: Mapping[str, Definition], metric: str) -> str:
    """The name of a metric's class."""
    own = definitions.get(metric)
    return str(own.identity.settings.get(f"metrics.{metric.partition('@')[0]}")) if own else ""


def meanings(definitions: Mapping[str, Definition], scores: Iterable[str]) -> dict[str, Meaning]:
    """The meaning of each logged score. A plug-in's comes from its class's docstring."""
    found = {score: _meaning(definitions, score) for score in scores}
    names = Counter(each.mechanism for each in found.values())
    return {
        score: each._replace(mechanism=f"{each.mechanism} ({score.partition('/')[0]})")
        if names[each.mechanism] > 1
        else each
        for score, each in found.items()
    }


def _meaning(definitions: Mapping[str, Definition], score: str) -> Meaning:
    metric, _, own = score.partition("/")
    known = MEANINGS.get(kind_of(definitions, metric))
    for pattern, meaning in (known or {}).items():
        if match := re.fullmatch(pattern, own):
            parts = (part.replace("_", " ") for part in match.groups())
            return meaning._replace(mechanism=meaning.mechanism.format(*parts))
    about = definitions[metric].about if metric in definitions else ""
    return Meaning(score, (own or score).replace("_", " "), about, headline=known is None)


def axis_labels(found: Mapping[str, Meaning]) -> dict[str, str]:
    """A label for each score that tells it from the others: its quantity, or its name in words."""
    uses = Counter(each.quantity for each in found.values())
    return {
        score: each.quantity
        if uses[each.quantity] == 1 and each.mechanism != score
        else score.replace("_", " ").replace("/", ", ")
        for score, each in found.items()
    }


def headlines(found: Mapping[str, Meaning]) -> dict[str, list[str]]:
    """Each headline score, with the others of its metric if it is that metric's last.

    A metric that has none of its headlines, as on a model without attention, leads with its first.
    """
    by_metric: dict[str, list[str]] = {}
    for score in found:
        by_metric.setdefault(score.partition("/")[0], []).append(score)
    grouped: dict[str, list[str]] = {}
    for scores in by_metric.values():
        leading = [score for score in scores if found[score].headline] or scores[:1]
        grouped |= {score: [] for score in leading}
        grouped[leading[-1]] = [score for score in scores if score not in leading]
    return grouped
