# Bigrams repeat often and reliably, and an induction head forms. With frequency and reliability at
# 0.1 none does. About 90 seconds.
data:
  language:
    class_path: Repetition
    init_args:
      context: 48
      words: 50
      frequency: 0.9
      reliability: 0.9
      marginal: uniform
      category_count: 10
      entropy: 3.5
  batch_size: 16
model:
  network:
    class_path: Transformer
    init_args:
      heads: 2
      mlp: none
      positions: rotary  # under an offset bias the model settles for boosting the ids it has seen
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 6e-3
      betas: [0.9, 0.98]
  warmup: 50
metrics:
  validation: Validation
  induction: Induction
trainer:
  max_steps: 4000
