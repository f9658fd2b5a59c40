"""Building blocks of the structural probe and of tree projections."""
