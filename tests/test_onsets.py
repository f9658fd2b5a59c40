import numpy as np
import pytest
from scipy.special import expit

from emergence.curve_fits import crossing, first_knot
from emergence.onsets import Mechanism, Stages, find_onsets
from emergence.run.schedule import Schedule

TOKENS = [0.25, 0.5, *range(1, 10), *range(10, 100, 10), *range(100, 1001, 100)]
STEPS = [0, 1, 10, 100, 1000, 10_000]


def curves_of(scores, null=0.2, error=0.01, steps=STEPS):
    parts = {"m/x": scores, "m/x/null": null, "m/x/standard_error": error}
    return {
        name: dict(zip(steps, np.broadcast_to(values, len(steps)), strict=True))
        for name, values in parts.items()
        if values is not None
    }


def onset(scores, null=0.2, error=0.01, steps=STEPS, **rule):
    return Mechanism("m/x", **rule).find(curves_of(scores, null, error, steps))[0]


@pytest.mark.parametrize(
    ("steps", "knot", "crossed"),
    [
        (np.logspace(2, 5, 31), 2685, 2704),
        (np.logspace(1, 5, 401), 2521, 2771),
        (np.array(TOKENS) * 1e6 / 16_384, 2627, 2703),
        (np.array(TOKENS) * 1e6 / 1024, 2551, 2635),
    ],
)
def test_a_known_sigmoid_has_its_reference_knot_and_crossing(steps, knot, crossed):
    scores = 0.014 + 0.7 * expit((np.log10(steps) - 3.6) / 0.08)
    assert first_knot(steps, scores) == pytest.approx(knot, rel=0.02)
    assert crossing(steps, scores - 0.1, np.argmax(scores >= 0.1), cubic=False) == pytest.approx(
        crossed, rel=1e-3
    )


def test_the_crossing_is_a_margin_above_the_null_in_log_steps():
    line = [0, 0, 0.2, 0.4, 0.6, 0.6]
    found = onset(line)
    assert (found.step, found.between) == (pytest.approx(10**1.5), (10, 100))
    assert (found.status, found.caveat, found.rising) == ("emerged", None, False)
    assert onset(line, margin=0.05).step == pytest.approx(10**1.25)


def test_the_default_schedule_finds_a_sharp_rise_within_two_percent_wherever_it_falls():
    schedule = Schedule()
    steps = np.array([step for step in range(3001) if schedule.is_due(step, 3000)])
    for true in np.geomspace(120, 1500, 40):
        scores = 0.2 + 0.7 * expit(np.log10((steps + 1e-9) / true) / 0.04 - np.log(6))
        assert onset(scores, steps=steps).step == pytest.approx(true, rel=0.02)


def test_the_default_schedule_is_thin_at_first_and_a_given_one_is_even():
    def counts(schedule):
        steps = [step for step in range(10_000) if schedule.is_due(step, -1)]
        return np.histogram(steps, [1, 10, 100, 1000, 10_000])[0].tolist()

    assert counts(Schedule()) == [2, 8, 20, 20]
    assert counts(Schedule(per_decade=4)) == [4, 4, 4, 4]


def test_a_flat_score_or_a_brief_spike_has_no_onset():
    for scores in ([0.25] * 6, [0.2, 0.9, 0.9, 0.2, 0.2, 0.2]):
        found = onset(scores)
        assert (found.step, found.knot, found.status) == (None, None, "not by step 10,000")


def test_a_score_within_three_errors_of_its_null_has_no_onset_and_says_why():
    scores = [0.2, 0.2, 0.5, 0.5, 0.5, 0.5]
    assert onset(scores, error=0.09).status == "emerged"
    found = onset(scores, error=0.11)
    assert found.status == "not by step 10,000"
    assert "measure more examples" in found.caveat
    assert "no standard error" in onset(scores, error=None).caveat


def test_a_score_must_hold_over_a_factor_of_one_and_a_half_however_dense_the_schedule():
    steps = np.arange(0, 1001, 10)
    assert onset(0.2 + 0.5 * ((steps >= 400) & (steps < 600)), steps=steps).step is None
    found = onset(0.2 + 0.5 * ((steps >= 400) & (steps <= 600)), steps=steps)
    assert (found.between, found.status) == ((390, 400), "emerged, and faded at step 610")
    assert not found.rising


def test_a_dip_is_not_a_fade():
    steps = np.arange(0, 1001, 10)
    for dip in ((steps >= 700) & (steps < 800), steps >= 990):
        assert onset(0.2 + 0.5 * ((steps >= 400) & ~dip), steps=steps).status == "emerged"


def test_a_crossing_near_the_end_has_no_step_knot_or_published_crossing():
    steps = np.arange(0, 1001, 10)
    found = onset(0.5 * (steps >= 700), null=0, steps=steps, published=0.1)
    assert (found.step, found.knot, found.published) == (None, None, None)
    assert (found.between, found.status) == ((690, 700), "too late to confirm, so extend the run")


def test_the_published_level_is_timed_only_beside_a_true_onset():
    scores = [0, 0, 0.2, 0.2, 0.2, 0.2]
    assert onset(scores, null=0, margin=0.15, published=0.1).published == pytest.approx(10**0.5)
    assert onset(scores, null=scores, published=0.1).published is None


def test_a_threshold_needs_no_null_error_or_span():
    found = onset([0, 0, 1, 1, 1], None, 9, [0, 100, 101, 102, 103], threshold=0.5)
    assert found.step == pytest.approx((100 * 101) ** 0.5)


def test_a_step_with_no_score_breaks_the_hold_and_no_score_at_all_keeps_its_line():
    curves = curves_of([0.9] * 6) | {"m/other": dict.fromkeys(STEPS, 0)}
    for step in (10, 10_000):
        del curves["m/x"][step]
    broken, absent = find_onsets([Mechanism("m/x"), Mechanism("m/y"), Mechanism("n/x")], curves)
    assert broken.status == absent.status == "not by step 10,000"
    assert "not defined" in absent.caveat


def test_a_stored_score_with_no_null_is_named_and_not_left_out():
    assert "no null" in onset([0.9] * 6, null=None).status


def test_a_stage_begins_once_it_has_been_nearest_three_times():
    distances = {"a": [0, 0, 0, 1, 1, 1], "b": [1, 1, 1, 0, 1, 1], "c": [2, 2, 2, 2, 0, 0]}
    curves = {f"kl/{name}": dict(zip(STEPS, row, strict=True)) for name, row in distances.items()}
    found = [(each.step, each.unconfirmed) for each in Stages("kl", ("a", "b", "c")).find(curves)]
    assert found == [(0, False), (None, False), (None, True)]
