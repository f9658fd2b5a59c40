# The structural probe and tree projections on a causal model of a grammar whose trees vary in
# shape. It trains as controls/probe does. About three minutes.
data:
  language:
    class_path: RecursiveDocuments
    init_args:
      context: 40
      subjects: 2
      verbs: 2
      objects: 2
      connectors: 1
      zipf: 0.0  # no topic to infer, so the grammar is all there is to learn
      recursion: 0.4
model:
  network:
    class_path: Transformer
    init_args:
      layers: 3
      width: 48
      mlp: swiglu
      mlp_width: 96
      positions: none
      embedding_std: 0.1
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 3e-3
      betas: [0.9, 0.98]
  warmup: 50
metrics:
  validation: Validation
  structural_probe: StructuralProbe
  tree_projection: TreeProjection
trainer:
  max_steps: 2600
