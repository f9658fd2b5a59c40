# A smaller form of repetition, for sweeps. It starts with a previous-token head, which is the slow
# part to learn, so it asks only whether the data makes an induction head use it. About 15 seconds
# on one core.
data:
  language:
    class_path: Repetition
    init_args:
      context: 32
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
      mlp: none
      positions: offset_bias
      offset_scale: 1
      previous_token_bias: 8
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 6e-3
      betas: [0.9, 0.98]
  warmup: 50
metrics:
  induction:
    class_path: Induction
    init_args:
      sequences: 25
trainer:
  max_steps: 1500
