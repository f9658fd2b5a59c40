# Five seeds of controls/probe, each beside its control.
# The recipe was not tuned on these seeds. After any change to it, take five new ones.
grid:
  config: [controls/probe, controls/probe_without]
seeds: [201, 202, 203, 204, 205]
