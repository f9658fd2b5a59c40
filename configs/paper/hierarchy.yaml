# The published PCFG run of Rohweder et al. (arXiv 2603.06592), without their test-set filter.
# 61 billion tokens, for many GPUs. The paper used fp16.
data:
  language:
    class_path: Documents
    init_args:
      topics: 64000000  # so that a topic serves ten documents, on average
  batch_size: 3104
model:
  network:
    class_path: Transformer
    init_args:
      layers: 16
      width: 256
      mlp: swiglu
      positions: rotary
      norm: rms
      bias: false
      weight_std: 0.02
      embedding_std: 0.02
      norm_epsilon: 1e-6
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 5e-5
      weight_decay: 0
  schedule: linear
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
analysis:
  every: 500
trainer:
  max_steps: 38600
  gradient_clip_val: 1
  precision: bf16-mixed
