# The twin of induction: what followed a word says nothing of what follows it next, so no induction
# head forms. About 45 seconds on one core.
data:
  language:
    class_path: Documents
    init_args:
      context: 64
      subjects: 16
      verbs: 16
      objects: 16
      connectors: 2
      sentences: 3  # a document then fills its window
      eos: false
      reliability: 0.0
model:
  network:
    class_path: Transformer
    init_args:
      mlp_width: 128
      positions: offset_bias
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 3e-3
      betas: [0.9, 0.98]
  warmup: 50
metrics:
  induction: Induction
analysis:
  figures: false
trainer:
  max_steps: 1000
