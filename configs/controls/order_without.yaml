# The twin of order: all documents have the same phrases, which the model learns by heart, so
# induction of order 2 stays at its null. About 30 seconds on one core.
data:
  language:
    class_path: Phrases
    init_args:
      context: 40
      words: 24
      inventories: 1
model:
  network:
    class_path: Transformer
    init_args:
      mlp: none
      positions: offset_bias
      previous_token_bias: 5
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 5e-3
      betas: [0.9, 0.98]
  warmup: 50
metrics:
  validation: Validation
  induction_order:
    class_path: InductionOrder
    init_args:
      orders: 3
      stride: 1
analysis:
  figures: false
trainer:
  max_steps: 1000
