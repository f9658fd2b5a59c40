# Aoyama et al.: induction heads need bigrams to repeat both often and reliably.
base: repetition
set:
  trainer.max_steps: 2600
  stop.after: induction/prefix_matching
  metrics.validation: null
  metrics.induction.sequences: 50
  analysis.figures: false
grid:
  data.language.frequency: [0.3, 0.9]
  data.language.reliability: [0.3, 0.9]
seeds: 3
