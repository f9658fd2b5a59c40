"""Read the settings that the structural probe and tree projections share."""

from collections.abc import Sequence


def sentence_limits(sentences: int | None, edges: int) -> tuple[int, int | None]:
    """The `count` and `edges` for `choose_sentences`. `edges` applies if `sentences` is None."""
    if sentences is not None:
        return sentences, None
    # Every sentence has an edge, so the limit on edges is reached before that on sentences.
    return edges, edges


def are_distinct_layers(chosen: Sequence[int], layers: int) -> bool:
    """Whether `chosen` names one or more of a model's layers, and none twice."""
    return 0 < len(chosen) == len(set(chosen) & set(range(layers)))
