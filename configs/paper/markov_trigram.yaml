# The published trigram chains of Edelman et al. (arXiv 2402.11004). Their second layer has one
# head; here both layers have two. The optimiser and the length are those of their bigram runs.
data:
  language:
    class_path: Markov
    init_args:
      ngram: 3
  batch_size: 64
model:
  network:
    class_path: Transformer
    init_args:
      width: 32
      heads: 2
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
  attention:
    class_path: StatisticalInduction
    init_args:
      length: 2
analysis:
  per_decade: 8  # the first stages come within tens of steps
  every: 100
trainer:
  max_steps: 2000
  gradient_clip_val: 1
  precision: 32-true
