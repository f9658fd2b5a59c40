from emergence.core import waiting
from tests.runs import until


def test_a_long_wait_says_what_it_is_for(monkeypatch, capsys):
    with waiting.announcing("doing nothing"):
        pass
    monkeypatch.setattr(waiting, "FIRST_SECONDS", 0.01)
    printed = []
    with waiting.announcing("reading"):
        until(lambda: printed.append(capsys.readouterr().err) or "\n" in "".join(printed))
    assert "".join(printed).startswith("reading (")
