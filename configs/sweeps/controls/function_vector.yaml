# Five seeds of controls/function_vector, each beside its control.
# The recipe was not tuned on these seeds. After any change to it, take five new ones.
grid:
  config: [controls/function_vector, controls/function_vector_without]
seeds: [201, 202, 203, 204, 205]
