"""Read the comparisons, headline scores and figures that a sweep file asks for."""

import math
from itertools import pairwise
from typing import Any, get_args

from emergence.errors import UserError, require
from emergence.run.study import Comparison, Kind, Study

KEYS = ("compare", "looks", "headline", "relate", "figure")
CELL = "cell"
"""In `of` and `against`, this key names one of the sweep's `cells`."""

KINDS = get_args(Kind)
OPTIONS = ("of", "against", "expected", "margin")
LAW_SETTINGS = ("batch_size", "context")


def read_looks(given: Any, seeds: int, most: int) -> list[int]:
    """Read the numbers of seeds at which comparisons are judged. By default there is one look."""
    if given is None:
        return [seeds]
    require(
        isinstance(given, list)
        and given
        and all(type(count) is int and 2 <= count <= most for count in given)
        and all(fewer < more for fewer, more in pairwise(given)),
        f"looks must be rising numbers of seeds from 2 to {most:,}, such as [5, 10]",
    )
    return given


def read_study(
    content: dict, conditions: dict[str, dict[str, Any]], seeds: list[int], looks: list[int]
) -> Study:
    """Read the `KEYS` of a sweep file.

    Args:
        content: The file's content.
        conditions: Each condition's swept settings, by its name.
        seeds: The seeds, in the order in which they are added.
        looks: The result of `read_looks`.
    """
    compare, headline = content.get("compare") or {}, content.get("headline") or {}
    require(isinstance(compare, dict), "compare must give each comparison a name")
    require(compare or "looks" not in content, "looks has no use without compare")
    comparisons = {}
    for name, given in compare.items():
        try:
            comparisons[str(name)] = _comparison(given, conditions, seeds[: looks[-1]], looks)
        except UserError as error:
            raise UserError(f"compare: {name}: {error}") from None
    if isinstance(headline, list):
        headline = {str(score): score for score in headline}
    require(
        isinstance(headline, dict) and all(isinstance(score, str) for score in headline.values()),
        "headline must list scores, or give each a title, as in 'Loss: validation/loss'",
    )
    relate, figure = content.get("relate") or [], content.get("figure")
    require(
        isinstance(relate, list) and all(map(_is_pair, relate)),
        "relate must be a list of pairs of scores, such as [[probe/uuas, validation/loss]]",
    )
    require(isinstance(figure, str | None), "figure must name one of the report's figures")
    return Study(comparisons, {str(title): s for title, s in headline.items()}, relate, figure)


def _is_pair(given: Any) -> bool:
    return isinstance(given, list) and list(map(type, given)) == [str, str]


def _comparison(
    given: Any, conditions: dict[str, dict[str, Any]], seeds: list[int], looks: list[int]
) -> Comparison:
    kinds = [kind for kind in KINDS if isinstance(given, dict) and kind in given]
    require(len(kinds) == 1, f"it needs exactly one of {', '.join(KINDS)}")
    (kind,) = kinds
    for key in given:
        require(key in (kind, *OPTIONS), f"{key} is not one of {', '.join(OPTIONS)}")
    subject = given[kind]
    if kind == "correlation":
        require(_is_pair(subject), "correlation needs two scores in brackets")
    elif kind == "exponent":
        require(subject in LAW_SETTINGS, f"exponent must be {' or '.join(LAW_SETTINGS)}")
    else:
        require(isinstance(subject, str), f"{kind} needs the name of one score")
    of = _select(given.get("of", {}), conditions, "of", several=kind == "exponent")
    against = _select(given["against"], conditions, "against") if "against" in given else []
    require(against or kind != "onset", "an onset needs a condition under against")
    require(not against or kind not in ("exponent", "correlation"), f"{kind} takes no against")
    require(of != against, "of and against are the same condition")
    neutral = 1 if kind == "onset" else 0
    default = 0.5 if kind == "share" and not against else neutral
    expected, margin = given.get("expected", default), given.get("margin")
    require(
        _is_number(expected) and (expected > 0 or kind != "onset"),
        f"expected is {expected}; it must be a number, and for onsets a ratio above 0",
    )
    require(
        margin is None or (_is_number(margin) and margin > neutral),
        f"margin is {margin}; it must be a number above 0, and for onsets a factor above 1",
    )
    subjects = subject if kind == "correlation" else [subject]
    return Comparison(kind, subjects, of, against, expected, margin, seeds, looks)


def _is_number(given: Any) -> bool:
    return type(given) in (int, float) and math.isfinite(given)


def _select(
    given: Any, conditions: dict[str, dict[str, Any]], where: str, several: bool = False
) -> list[str]:
    """Find the conditions that have these swept settings. A name alone is that of a cell."""
    wanted = given if isinstance(given, dict) else {CELL: str(given)}
    found = [
        name
        for name, settings in conditions.items()
        if all(key in settings and settings[key] == value for key, value in wanted.items())
    ]
    require(
        len(found) == 1 or (found and several),
        f"{where} matches {len(found)} conditions, and must match one; give a cell's name, or "
        f"swept settings as the file spells them, such as {next(iter(conditions.values()))}",
    )
    return found
