# A model learns to tell eight tasks apart in context, and later carries the task in a function
# vector. About three minutes.
data:
  language: Tasks
  batch_size: 64
model:
  network:
    class_path: Transformer
    init_args:
      layers: 3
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
  function_vector: FunctionVector
trainer:
  max_steps: 3000
