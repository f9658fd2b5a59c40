# Five seeds of controls/order, each beside its control.
# The recipe was not tuned on these seeds. After any change to it, take five new ones.
grid:
  config: [controls/order, controls/order_without]
seeds: [101, 102, 103, 104, 105]
