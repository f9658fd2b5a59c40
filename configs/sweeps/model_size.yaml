# Aoyama et al.: the onset does not depend on the model's size.
base: quick
set:
  trainer.max_steps: 1500
  stop.after: induction/prefix_matching
  data.batch_size: 16
  data.language.context: 48
  model.network.mlp_width: null
  metrics.validation: null
  metrics.induction.sequences: 50
  analysis.figures: false
grid:
  model.network.width: [32, 64, 128]
seeds: 3
