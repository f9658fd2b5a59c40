"""Filtered binary trees, and belief propagation on them."""
