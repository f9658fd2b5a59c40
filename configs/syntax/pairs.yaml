# A prefix language model on input-output pairs: give --data.language.path. The context holds the
# pairs of PCFG SET; lower it for short ones, which are then much quicker.
data:
  language:
    class_path: Pairs
    init_args:
      context: 144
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
  validation: Validation
  exact_match: ExactMatch
  tree_projection: TreeProjection
trainer:
  max_steps: 2000
  gradient_clip_val: 1.0
