# An encoder learns a tree from the leaves up: its nearest oracle moves from bp4, which knows no
# level of the tree, towards bp0, which knows them all. About three minutes.
data:
  language:
    class_path: FilteredTree
    init_args:
      transitions: reference
  objective: masked
  masks: 3
  batch_size: 64
model:
  network:
    class_path: Transformer
    init_args:
      layers: 4
      width: 32
      mlp_width: 64
      heads: 2
      mlp: swiglu
      causal: false
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 7e-3
      betas: [0.9, 0.98]
  warmup: 100
  schedule: linear
  decay_share: 0.7
metrics:
  oracle:
    class_path: Oracle
    init_args:
      windows: 1024
      tests:
        level2: {filtering: 2}
      uniform: true
  attention: AttentionHeight
  ancestors: AncestorProbe
analysis:
  per_decade: 8  # the first stages come within tens of steps
trainer:
  max_steps: 11000
  gradient_clip_val: 1.0
