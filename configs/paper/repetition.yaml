# The published synthetic corpus of Aoyama, Wilcox and Schneider (arXiv 2511.16893), at the point
# near their frontier where categories and a Zipf marginal decide whether induction heads form.
# A billion tokens, for a GPU. Run `emergence inspect --config paper/repetition` on a CPU first:
# it optimises the base matrix and caches it.
data:
  language:
    class_path: Repetition
    init_args:
      words: 10000
      frequency: 0.106  # what their nominal 0.1 comes to at this reliability
      reliability: 0.3
      categories: true
      iterations: 5000
      accept_misses: true  # they train on whatever the optimiser reached
  batch_size: 4
  train_size: 1562500  # 100 million tokens
model:
  network:
    class_path: Transformer
    init_args:
      width: 768
      heads: 8
      mlp: gelu_tanh
      tied: true
      dropout: 0.1
      weight_std: 0.02
      embedding_std: 0.02
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 2.5e-4
  schedule: cosine
  warmup: 39062
metrics:
  validation: Validation
  induction: Induction
trainer:
  max_steps: 3906250
  precision: 32-true
