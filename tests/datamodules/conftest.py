import pytest

from emergence.datamodules import Grammar


@pytest.fixture
def load(tmp_path):
    """Save text or bytes under a name, and read it as a grammar."""

    def save_and_read(content, name="g.pcfg", **settings):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Grammar.from_file(tmp_path / name, **settings)

    return save_and_read
