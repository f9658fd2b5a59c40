# The twin of function_vector: every answer is random, so there is no task for a vector to carry.
# About 70 seconds on one core.
data:
  language:
    class_path: Tasks
    init_args:
      noise: 1.0
  batch_size: 64
model:
  network:
    class_path: Transformer
    init_args:
      layers: 3
      mlp: swiglu  # under GELU the vector forms later, and is weak
      mlp_width: 128
      positions: offset_bias
      norm: rms
      bias: false
      embedding_std: 0.3
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 4e-3
      betas: [0.9, 0.98]
      weight_decay: 0.1
  warmup: 50
metrics:
  function_vector: FunctionVector
analysis:
  figures: false
trainer:
  max_steps: 1000
