# Five seeds of controls/hydra, each beside its control.
# The recipe was not tuned on these seeds. After any change to it, take five new ones.
grid:
  config: [controls/hydra, controls/hydra_without]
seeds: [101, 102, 103, 104, 105]
