# A grammar whose trees vary in shape, under a masked model. About three minutes.
data:
  language:
    class_path: RecursiveDocuments
    init_args:
      context: 48
      subjects: 8
      verbs: 8
      objects: 8
      connectors: 2
      zipf: 0.0  # no topic to infer, so the grammar is all there is to learn
  objective: masked
  masks: 12
model:
  network:
    class_path: Transformer
    init_args:
      layers: 3
      width: 48
      mlp_width: 96
      positions: offset_bias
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
  validation: Validation
  structural_probe: StructuralProbe
  tree_projection:
    class_path: TreeProjection
    init_args:
      longest: 19  # a bidirectional model takes a pass for every span
      thresholds: [0, 1]
trainer:
  max_steps: 1000
  gradient_clip_val: 1.0
