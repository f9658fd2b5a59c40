# The twin of tree: the leaves are independent given the root, so there is no tree to compute along.
# About 20 seconds on one core.
data:
  language:
    class_path: FilteredTree
    init_args:
      transitions: reference
      depth: 3
      filtering: 3
  objective: masked
  masks: 2
  batch_size: 128
model:
  network:
    class_path: Transformer
    init_args:
      layers: 3
      width: 32
      mlp_width: 64
      heads: 2
      mlp: swiglu
      causal: false
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 3e-3
      betas: [0.9, 0.98]
  warmup: 50
metrics:
  tree_projection:
    class_path: TreeProjection
    init_args:
      thresholds: [0]
analysis:
  figures: false
trainer:
  max_steps: 600
