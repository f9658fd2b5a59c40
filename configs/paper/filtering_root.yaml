# Root classification on the full tree, at the settings of Garnier-Brun et al. (arXiv 2408.15138):
# 200 passes over 2^17 sequences. This is work for a GPU, and has not been run to the end.
data:
  language:
    class_path: FilteredTree
    init_args:
      transitions: reference
  objective: root
  train_size: 131072
model:
  network:
    class_path: Transformer
    init_args:
      layers: 4
      width: 128
      heads: 1
      mlp: relu
      mlp_width: 2048
      positions: sinusoidal
      causal: false
      pre_norm: false
      dropout: 0.1
  optimizer:
    class_path: torch.optim.Adam
    init_args:
      lr: 1e-4
metrics:
  oracle:
    class_path: Oracle
    init_args:
      windows: 10000
      tests:
        level1: {filtering: 1}
        level2: {filtering: 2}
        level3: {filtering: 3}
        level4: {filtering: 4}
      uniform: true
  attention: AttentionHeight
trainer:
  max_steps: 819200
  precision: 32-true
