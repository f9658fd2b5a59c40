import numpy as np
import pytest

from emergence.datamodules.ngram_counts import count_successors


@pytest.mark.parametrize("ngram", [1, 2, 3, 5, 41])
@pytest.mark.parametrize("symbols", [1, 2, 4])
def test_counts_equal_a_search_of_every_earlier_position(symbols, ngram):
    tokens = np.random.default_rng(0).integers(symbols, size=(6, 40))
    expected = np.zeros((6, 40, symbols))
    for row, window in enumerate(tokens.tolist()):
        for position in range(40):
            context = window[position + 2 - ngram : position + 1]
            for last in range(ngram - 1, position + 1):
                expected[row, position, window[last]] += window[last + 1 - ngram : last] == context
    np.testing.assert_array_equal(count_successors(tokens, symbols, ngram), expected)
