# Each headline score on a model that has its mechanism, and on a twin that lacks it. No recipe was
# tuned on these seeds. benchmarks/controls.py runs this, and checks the result.
grid:
  config:
    - controls/induction
    - controls/induction_without
    - controls/order
    - controls/order_without
    - controls/function_vector
    - controls/function_vector_without
    - controls/hydra
    - controls/hydra_without
    - controls/probe
    - controls/probe_without
    - controls/tree
    - controls/tree_without
seeds: [101, 102, 103, 104, 105]
