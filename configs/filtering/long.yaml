# The staircase, wider and longer, to bring the model close to bp0. About a quarter of an hour on
# one core.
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
      width: 48
      mlp_width: 96
      heads: 3
      mlp: swiglu
      causal: false
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 4e-3
      betas: [0.9, 0.98]
  warmup: 100
  schedule: linear
  decay_share: 0.7
metrics:
  oracle:
    class_path: Oracle
    init_args:
      windows: 2048
      tests:
        level1: {filtering: 1}
        level2: {filtering: 2}
        level3: {filtering: 3}
        level4: {filtering: 4}
      uniform: true
  attention: AttentionHeight
  ancestors:
    class_path: AncestorProbe
    init_args:
      stride: 10
analysis:
  per_decade: 8  # the first stages come within tens of steps
trainer:
  max_steps: 36000
  gradient_clip_val: 1.0
