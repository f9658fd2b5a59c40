# The staircase's encoder, trained on trees filtered at level 2. It becomes bp2, and stays bp2 when
# tested on other levels. Under two minutes.
data:
  language:
    class_path: FilteredTree
    init_args:
      transitions: reference
      filtering: 2
  objective: masked
  masks: 3
  batch_size: 64
model:
  network:
    class_path: Transformer
    init_args:
      layers: 4
      width: 32
      mlp_width: 64
      heads: 2
      mlp: swiglu
      causal: false
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 5e-3
      betas: [0.9, 0.98]
  warmup: 100
  schedule: linear
  decay_share: 0.5
metrics:
  oracle:
    class_path: Oracle
    init_args:
      windows: 2048
      tests:
        level0: {filtering: 0}
        level4: {filtering: 4}
  attention: AttentionHeight
  ancestors:
    class_path: AncestorProbe
    init_args:
      filtering: 0  # the windows that the staircase is probed on
      stride: 10
analysis:
  per_decade: 8  # the first stages come within tens of steps
trainer:
  max_steps: 4000
