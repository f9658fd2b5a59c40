# The grammar of Rohweder et al. under a small model, with every metric that applies to it. Nothing
# in the data is there to reward a mechanism. Compare with ngram. About nine minutes.
data:
  language:
    class_path: Documents
    init_args:
      context: 96  # the mean length of a document
  batch_size: 16
model:
  network:
    class_path: Transformer
    init_args:
      layers: 3
      mlp_width: 128
      positions: offset_bias
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 3e-3
      betas: [0.9, 0.98]
  warmup: 100
metrics:
  validation: Validation
  oracle: Oracle
  valid_mass: ValidMass
  induction: Induction
  induction_order: InductionOrder
  context_patching: ContextPatching
  hydra: Hydra
  probe: StructuralProbe
  tree_projection: TreeProjection
trainer:
  max_steps: 10000
