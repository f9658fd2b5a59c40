# Murty et al.'s tree score, against the amount of tree in the data.
base: filtering/level2
set:
  trainer.max_steps: 1500
  metrics: {oracle: null, attention: null, ancestors: null, tree_projection: TreeProjection}
  metrics.tree_projection.thresholds: [0]
  analysis.figures: false
grid:
  data.language.filtering: [0, 2, 4]
seeds: 3
scores: tree_projection/score
