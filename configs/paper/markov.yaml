# The published in-context Markov chains of Edelman et al. (arXiv 2402.11004).
data:
  language: Markov
  batch_size: 64
model:
  network:
    class_path: Transformer
    init_args:
      width: 16
      heads: 1
      mlp: none
      positions: relative_keys
      bias: false
      dropout: 0.1
      weight_std: 0.02
      embedding_std: 0.02
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 5e-4
      betas: [0.9, 0.95]
      weight_decay: 0.1
metrics:
  oracle:
    class_path: Oracle
    init_args:
      windows: 1024
      positions: last
      tests:
        doubly_stochastic: {prior: doubly_stochastic}
        identical_rows: {prior: identical_rows}
  attention: StatisticalInduction
analysis:
  per_decade: 8  # the first stages come within tens of steps
  every: 100
trainer:
  max_steps: 2000
  gradient_clip_val: 1
  precision: 32-true
