import numpy as np
from scipy.ndimage import binary_erosion

from emergence.callbacks.measuring.figures import HeatMaps
from emergence.core.monitoring import pixels


def test_heat_maps_painted_into_a_kept_frame_look_as_matplotlib_draws_them():
    rng = np.random.default_rng(0)
    for hole in (np.nan, 2.0, 0.0):  # Nothing of an earlier image may remain.
        panels = {name: rng.random((2, 4)) for name in "abcde"}
        panels["b"][0, 1] = hole
        maps = HeatMaps(panels, "head", "layer")
        differs = np.abs(pixels(maps).astype(int) - pixels(maps.__call__)).max(-1) > 8
        # The edge of a cell may be a pixel off, but no area may differ.
        assert not binary_erosion(differs, np.ones((3, 3))).any()
