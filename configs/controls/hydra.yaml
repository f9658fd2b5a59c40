# Later layers learn to make up for an ablated one, because layers are dropped in training. Its twin
# is hydra_without. About 25 seconds on one core.
data:
  language:
    class_path: Phrases
    init_args:
      context: 40
      depth: 1
      min_parts: 2
      max_parts: 4
      shared_parts: false
model:
  network:
    class_path: Transformer
    init_args:
      layers: 4
      width: 48
      heads: 1  # layer 0 then only feeds the others, and has no direct effect of its own
      mlp: none
      positions: offset_bias
      previous_token_bias: 8
      layer_drop: 0.5
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 3e-3
      betas: [0.9, 0.98]
  warmup: 50
metrics:
  hydra: Hydra
analysis:
  figures: false
trainer:
  max_steps: 400
