"""Prepare and train a run, in the processes that were allocated to it."""
