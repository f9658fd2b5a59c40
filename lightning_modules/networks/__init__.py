"""Our own networks: the transformer, an LSTM and hand-set constructions."""
