# The n-gram baseline of Rohweder et al., with the model and schedule of hierarchy. It has no trees
# to probe for. About ten minutes.
data:
  language:
    class_path: HashedNgrams
    init_args:
      context: 96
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
  tree_projection: TreeProjection
trainer:
  max_steps: 10000
