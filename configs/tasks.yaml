# A model learns to tell eight tasks apart in context, and carries the task in a function vector.
# It trains as controls/function_vector does. About 100 seconds.
data:
  language:
    class_path: Tasks
    init_args:
      noise: 0.2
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
  validation: Validation
  oracle: Oracle
  function_vector: FunctionVector
trainer:
  max_steps: 1000
