# Aoyama et al.: a larger batch or context brings the induction head sooner, by a power law.
base: induction/small
set:
  trainer.max_steps: 2500
  stop.after: induction/prefix_matching
  analysis.figures: false
grid:
  data.batch_size: [8, 16, 32]
  data.language.context: [32, 56, 96]
seeds: 4
looks: [4, 10]
compare:
  batch_matters: {exponent: batch_size}
  context_matters: {exponent: context}
  batch_as_published: {exponent: batch_size, expected: -0.37, margin: 0.2}
  context_as_published: {exponent: context, expected: -0.62, margin: 0.2}
figure: law-held-out
