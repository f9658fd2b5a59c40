"""Sums over chains of every length: I + W + W² + ... for a sparse W with no negative entry."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu


class Diverges(ArithmeticError):
    """The sum is infinite: W's spectral radius is 1 or more."""


class Series:
    """The sum I + W + W² + ..., held as the LU factors of I - W.

    Elimination without pivoting keeps every pivot positive exactly when the sum is finite. Nothing
    off the diagonal cancels, so an entry that no chain reaches is exactly 0.
    """

    def __init__(self, weights: sparse.sparray) -> None:
        self.size = weights.shape[0]
        try:
            self._factors = splu(
                sparse.csc_array(sparse.eye_array(self.size) - weights),
                permc_spec="MMD_AT_PLUS_A",
                diag_pivot_thresh=0,
                options={"SymmetricMode": True},
            )
        except RuntimeError:
            raise Diverges from None
        unpivoted = np.array_equal(self._factors.perm_r, self._factors.perm_c)
        if not (unpivoted and (self._factors.U.diagonal() > 0).all()):
            raise Diverges

    def times(self, values: np.ndarray, transposed: bool = False) -> np.ndarray:
        """Multiply a vector or matrix by the sum, or by its transpose."""
        return self._factors.solve(values, trans="T" if transposed else "N")

    def matrix(self) -> sparse.csr_array:
        """Form the sum as an explicit sparse matrix."""
        starts = range(0, self.size, 256)
        units = (np.eye(self.size, min(256, self.size - first), -first) for first in starts)
        return sparse.hstack([sparse.csc_array(self.times(unit)) for unit in units], format="csr")


def converges(weights: sparse.sparray) -> bool:
    """Whether the spectral radius is below 1."""
    try:
        Series(weights)
    except Diverges:
        return False
    return True
