import pytest

from emergence.errors import UserError
from emergence.sweeping.sweep_file import read_sweep

HEAD = "base: quick\ncells: {plain: {}, flat: {data.control: bigram}}\nseeds: [4, 7]\n"
PLAN = "looks: [3, 5]\ncompare: {flatter: {onset: a/b, of: flat, against: plain}}\n"


def read(tmp_path, content, seeds=None):
    (tmp_path / "s.yaml").write_text(content)
    return read_sweep(str(tmp_path / "s.yaml"), [], seeds)


def test_added_seeds_count_on_from_the_highest(tmp_path):
    sweep = read(tmp_path, HEAD + PLAN)
    assert [cell.name for cell in sweep.cells[:2]] == ["plain,seed=4", "flat,seed=4"]
    planned = sweep.study.comparisons["flatter"]
    assert planned.seeds == [4, 7, 8, 9, 10] and planned.confidence == 0.975
    longer = sweep.including(planned.cells(3))
    assert [cell.name for cell in longer.cells[4:]] == ["plain,seed=8", "flat,seed=8"]
    assert longer.cells[-1].arguments[-2:] == ("--data.control=bigram", "--seed_everything=8")


def test_a_number_of_seeds_on_the_command_line_is_one_look(tmp_path):
    sweep = read(tmp_path, HEAD + PLAN, seeds=8)
    assert not sweep.further and sweep.study.comparisons["flatter"].looks == [8]


def test_a_condition_is_selected_by_its_cell_and_its_grid_values(tmp_path):
    plan = "compare: {c: {lead: a/b, of: {cell: flat, data.masks: 2}}}\ngrid: {data.masks: [1, 2]}"
    assert read(tmp_path, HEAD + plan).study.comparisons["c"].of == ["flat,masks=2"]


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        ("looks: [3, 5]", "no use without compare"),
        (PLAN.replace("[3, 5]", "[5, 3]"), "rising numbers"),
        (PLAN.replace("of: flat", "of: flta"), "flatter: of matches 0 conditions"),
        (PLAN.replace("of: flat, ", ""), "of matches 2 conditions"),
        (PLAN.replace("of: flat", "of: plain"), "the same condition"),
        (PLAN.replace(", against: plain", ""), "needs a condition under against"),
        (PLAN.replace("onset:", "onsets:"), "exactly one of"),
        (PLAN.replace("of:", "margin: 0.1, of:"), "a factor above 1"),
        (PLAN.replace("of:", "limit: 3, of:"), "limit is not one of"),
        ("compare: {c: {exponent: width}}", "batch_size or context"),
        ("compare: {c: {correlation: a/b, of: flat}}", "two scores"),
        ("relate: [a/b, c/d]", "pairs of scores"),
        ("headline: a/b", "must list scores"),
    ],
)
def test_a_bad_plan_is_refused_with_the_cause(tmp_path, content, shown):
    with pytest.raises(UserError, match=shown):
        read(tmp_path, HEAD + content)
