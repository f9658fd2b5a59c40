# The released recipe of Murty et al. for COGS and PCFG SET, with one prefix language model in place
# of their encoder and decoder. Give --data.language.path, and a context that holds the longest pair.
# It is sized for a GPU, and has not been run to the end.
data:
  language:
    class_path: Pairs
    init_args:
      context: 192
model:
  network:
    class_path: Transformer
    init_args:
      layers: 4
      width: 512
      mlp: relu
      positions: sinusoidal
      pre_norm: false
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 1e-4
      weight_decay: 0.0
  warmup: 10000
  schedule: linear
metrics:
  validation: Validation
  exact_match: ExactMatch
  tree_projection:
    class_path: TreeProjection
    init_args:
      sentences: 5000
      thresholds: [0, 1, 2]
      split: train
      tokens_at_once: 65536
      chunk: 128
      stride: 1
analysis:
  every: 1000
trainer:
  max_steps: 100000
  gradient_clip_val: 1.0
  precision: 32-true
