# The published n-gram baseline of Rohweder et al. (arXiv 2603.06592).
# 61 billion tokens, for many GPUs. The paper used fp16.
data:
  language: HashedNgrams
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
  tree_projection: TreeProjection
analysis:
  every: 500
trainer:
  max_steps: 38600
  gradient_clip_val: 1
  precision: bf16-mixed
