# Each window follows a Markov chain of its own. The model passes from the uniform guess through the
# unigram to the bigram strategy. Under a minute.
data:
  language: Markov
model:
  network:
    class_path: Transformer
    init_args:
      width: 16
      heads: 1
      mlp: none
      positions: relative_keys
      bias: false
      weight_std: 0.02
      embedding_std: 0.02
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 3e-3
      betas: [0.9, 0.95]
  warmup: 20
  schedule: linear
  decay_share: 0.3
metrics:
  oracle:
    class_path: Oracle
    init_args:
      positions: last
      tests:
        doubly_stochastic: {prior: doubly_stochastic}
        identical_rows: {prior: identical_rows}
  attention: StatisticalInduction
analysis:
  per_decade: 8  # the first stages come within tens of steps
  every: 50
trainer:
  max_steps: 600
  gradient_clip_val: 1.0
