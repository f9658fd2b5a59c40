"""What can be done to a model between two steps of its training."""
