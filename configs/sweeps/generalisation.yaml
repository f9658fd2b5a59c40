# Murty et al.: a model that computes more like a tree generalises better. The runs differ in their
# seeds alone, and share one data set. Nothing reads the last layer's vectors of the input, so the
# comparisons take the three layers below it.
base: syntax/operations
set:
  data.language.seed: 0
  analysis.figures: false
seeds: 10
looks: [10, 20]
compare:
  accurate: {score: in_distribution/accuracy, expected: 0.95}
  score_rises: {lead: tree_projection/threshold0/layer2/score}
  rank_gap: {lead: tree_projection/threshold0/layer2/rank_gap, margin: 0.05}
  layer0: {correlation: &layer0 [tree_projection/threshold0/layer0/score, combinations/accuracy]}
  layer1: {correlation: &layer1 [tree_projection/threshold0/layer1/score, combinations/accuracy]}
  layer2: {correlation: &layer2 [tree_projection/threshold0/layer2/score, combinations/accuracy]}
relate:
  - *layer0
  - *layer1
  - *layer2
  - [tree_projection/threshold0/layer0/score, length/accuracy]
  - [tree_projection/threshold0/layer1/score, length/accuracy]
  - [tree_projection/threshold0/layer2/score, length/accuracy]
  - [tree_projection/threshold0/layer0/score, depth/accuracy]
  - [tree_projection/threshold0/layer1/score, depth/accuracy]
  - [tree_projection/threshold0/layer2/score, depth/accuracy]
  - [tree_projection/threshold0/layer0/rank_gap, combinations/accuracy]
  - [tree_projection/threshold0/layer1/rank_gap, combinations/accuracy]
  - [tree_projection/threshold0/layer2/rank_gap, combinations/accuracy]
headline:
  Tree score: tree_projection/threshold0/layer2/score
  Rank gap: tree_projection/threshold0/layer2/rank_gap
  Bracket F1: tree_projection/threshold0/layer2/f1
  New combinations: combinations/accuracy
  Deeper inputs: depth/accuracy
  Longer inputs: length/accuracy
figure: relations
