# Question formation from data that fits two rules. An accuracy of pairs near 1 is the hierarchical
# rule, and near 0 the linear one. About a minute.
data:
  language:
    class_path: Questions
    init_args:
      context: 26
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
  warmup: 50
  schedule: linear
  decay_share: 0.4
metrics:
  in_distribution: ExactMatch
  generalisation: {class_path: ExactMatch, init_args: {split: generalisation}}
  pairs: MinimalPairs
analysis:
  per_decade: 8
trainer:
  max_steps: 1000
  gradient_clip_val: 1.0
