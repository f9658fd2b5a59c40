import pytest

from emergence.commands.fit import main
from emergence.onsets import Stages
from emergence.run.folder import RunFolder


@pytest.mark.slow
def test_the_staircase_descends_in_order_towards_the_full_tree(tmp_path):
    main(["--config", "staircase", "--run_dir", str(tmp_path / "staircase")])
    curves = RunFolder(tmp_path / "staircase").table.curves()
    onsets = Stages("oracle/kl", ("bp4", "bp3", "bp2", "bp1", "bp0")).find(curves)
    steps = [onset.step for onset in onsets if onset.step is not None]
    assert len(steps) >= 3 and steps == sorted(steps)
    last = {name: curve[max(curve)] for name, curve in curves.items()}
    assert last["oracle/kl/bp0"] < min(0.08, last["oracle/kl/bp2"])
