# A smaller form of quick, for sweeps: fewer words, and attention alone. About 15 seconds on one core.
data:
  language:
    class_path: Documents
    init_args:
      context: 48
      subjects: 8
      verbs: 8
      objects: 8
      connectors: 2
      sentences: 6  # a document then fills a window of 128 tokens
      eos: false
      reliability: 0.9
  batch_size: 16
model:
  network:
    class_path: Transformer
    init_args:
      mlp: none
      positions: offset_bias
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 5e-3
      betas: [0.9, 0.98]
  warmup: 50
metrics:
  induction:
    class_path: Induction
    init_args:
      sequences: 50
      period: 16  # the same test at any context from 32
trainer:
  max_steps: 1000
