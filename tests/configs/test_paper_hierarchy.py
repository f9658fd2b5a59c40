import pytest

from emergence.config.cli import FitCLI

PUBLISHED_WEIGHTS, PUBLISHED_ROWS, WIDTH = 17_299_200, 1003, 256


@pytest.mark.parametrize(("config", "ids"), [("paper/hierarchy", 1001), ("paper/ngram", 1000)])
def test_the_model_is_the_published_one_less_its_unused_ids(config, ids):
    built = FitCLI(["--config", config]).build()
    weights = sum(weight.numel() for weight in built.model.network(built.data.shape).parameters())
    assert len(built.data.language.vocabulary) == ids
    assert weights + 2 * WIDTH * (PUBLISHED_ROWS - ids) == PUBLISHED_WEIGHTS
    assert 6000 * built.data.tokens_per_step == pytest.approx(9.5e9, rel=0.01)
