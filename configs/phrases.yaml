# Each document builds its own phrases from shared parts and reuses them, so an induction head
# forms, and looks further back than one token. With --data.language.inventories 1 none does.
# Under a minute on one core.
data:
  language:
    class_path: Phrases
    init_args:
      words: 24
  batch_size: 16
model:
  network:
    class_path: Transformer
    init_args:
      mlp: none
      positions: offset_bias
      offset_scale: 40  # so that the previous-token head forms sooner
      embedding_std: 0.3
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 5e-3
      betas: [0.9, 0.98]
  warmup: 50
metrics:
  oracle: Oracle
  induction: Induction
  induction_order:
    class_path: InductionOrder
    init_args:
      orders: 4
trainer:
  max_steps: 2000
