"""What the structural probe and tree projections are made of."""
