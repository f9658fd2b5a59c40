# A model nears a grammar's exact next-token distribution, by way of the unigram and the bigram
# predictor. Give your own file with --data.language.path FILE. About two minutes.
data:
  language: Grammar
model:
  network:
    class_path: Transformer
    init_args:
      positions: rotary
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 5e-3
      betas: [0.9, 0.98]
  warmup: 50
  schedule: linear
  decay_share: 0.4
metrics:
  validation: Validation
  oracle: Oracle
  acceptance: Acceptance
  valid_mass: ValidMass
analysis:
  per_decade: 8  # the first stages come within tens of steps
trainer:
  max_steps: 1500
