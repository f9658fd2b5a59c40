# The structural probe and tree projections on a causal model of a grammar whose trees vary in
# shape. About a minute.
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
model:
  network:
    class_path: Transformer
    init_args:
      layers: 3
      width: 48
      mlp_width: 96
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
  tree_projection: TreeProjection
trainer:
  max_steps: 1200
  gradient_clip_val: 1.0
