"""In-context Markov chains."""
