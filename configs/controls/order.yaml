# Induction of order 2 forms, because each document has its own phrases and they share parts, so one
# token of context does not tell them apart. About 30 seconds on one core.
data:
  language:
    class_path: Phrases
    init_args:
      context: 40
      words: 24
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
