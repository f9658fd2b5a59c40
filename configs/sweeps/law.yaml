# Aoyama et al.: a larger batch or context brings the induction head sooner, by a power law.
base: quick
set:
  trainer.max_steps: 2500
  stop.after: induction/prefix_matching
  metrics.validation: null
  metrics.induction.sequences: 50
  analysis.figures: false
grid:
  data.batch_size: [8, 16, 32]
  data.language.context: [48, 96]
seeds: 3
