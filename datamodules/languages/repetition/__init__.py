"""Windows with controlled bigram repetition."""
