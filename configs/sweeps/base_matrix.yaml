# Aoyama et al.: no induction head forms without local dependency; categories and the marginal
# matter too.
base: repetition
set:
  trainer.max_steps: 2600
  stop.after: induction/prefix_matching
  metrics.validation: null
  metrics.induction.sequences: 50
  analysis.figures: false
cells:
  - {}
  - {data.language.categories: true}
  - {data.language.marginal: zipf}
  # The optimiser's settings go back to their defaults, since nothing is optimised.
  - {data.language.dependency: false, data.language.entropy: 6.2, data.language.category_count: 50}
seeds: 3
