"""What would fail on a GPU because a tensor is on the wrong device fails here too."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils import backend_registration

from tests.devices.cases import CASES

pytestmark = [
    pytest.mark.xdist_group("stand-in"),
    pytest.mark.skipif(
        not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
        reason="this torch cannot register a device from Python",
    ),
]


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    results = tmp_path_factory.mktemp("stand-in") / "failures.json"
    command = [sys.executable, "-m", "tests.devices.stand_in", results]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    return json.loads(results.read_text())


@pytest.mark.parametrize("case", CASES)
def test_a_second_device_gives_what_the_cpu_gives(failures, case):
    assert failures[case] is None, failures[case]


def test_a_planted_mismatch_is_caught(failures):
    assert "tensors on two devices" in failures["planted"]
