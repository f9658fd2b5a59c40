# A prefix language model learns nested operations on strings, and is tested on inputs that are
# deeper, longer or newly combined. About 50 seconds on one core.
data:
  language:
    class_path: Operations
    init_args:
      context: 22
      symbols: 6
      pairs: 30000
  batch_size: 48
model:
  network:
    class_path: Transformer
    init_args:
      layers: 4
      width: 48
      mlp: swiglu
      mlp_width: 64
      positions: offset_bias
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 5e-3
      betas: [0.9, 0.98]
  warmup: 50
  schedule: linear
  decay_share: 0.4
metrics:
  in_distribution: ExactMatch
  depth: {class_path: ExactMatch, init_args: {split: depth}}
  length: {class_path: ExactMatch, init_args: {split: length}}
  combinations: {class_path: ExactMatch, init_args: {split: combinations}}
  tree_projection: {class_path: TreeProjection, init_args: {thresholds: [0], stride: 1}}
analysis:
  per_decade: 0
  every: 150
trainer:
  max_steps: 1500
  gradient_clip_val: 1.0
