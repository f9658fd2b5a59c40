# A task that counting solves, to test whether the syntax metrics single out trees. About a minute.
data:
  language: Balancer
  objective: root
  batch_size: 64
model:
  network:
    class_path: Transformer
    init_args:
      width: 32
      mlp_width: 64
      causal: false
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 3e-3
      betas: [0.9, 0.98]
  warmup: 50
  schedule: linear
  decay_share: 0.4
metrics:
  validation:
    class_path: Validation
    init_args:
      windows: 1024
      chunk: 256
  oracle: Oracle
  structural_probe: StructuralProbe
  tree_projection: TreeProjection
trainer:
  max_steps: 1500
  gradient_clip_val: 1.0
