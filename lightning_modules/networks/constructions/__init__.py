"""Hand-set weights with known behaviour."""
