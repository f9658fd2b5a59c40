# Does the tree score of Murty et al. single out trees? One network learns nested operations, and
# three tasks that need no tree. Only the balancer's is an encoder, since it gives one label.
base: syntax/operations
set:
  trainer.max_steps: 900
  metrics: {depth: null, length: null, combinations: null}
  analysis: {every: 300, figures: false}
cells:
  operations: {}
  copying:
    data.language: {class_path: Copying, init_args: {context: 24, symbols: 6, pairs: 30000}}
  skip_counting:
    data.language: {class_path: SkipCounting, init_args: {context: 16, symbols: 20, pairs: 30000}}
  balancer:
    data.language: {class_path: Balancer, init_args: {context: 10}}
    data.objective: root
    model.network.causal: false
    metrics.in_distribution: Validation
seeds: 4
looks: [4, 10]
compare:
  copying: {score: tree_projection/score_per_split, of: copying, against: operations}
  skip_counting: {score: tree_projection/score_per_split, of: skip_counting, against: operations}
  balancer: {score: tree_projection/score_per_split, of: balancer, against: operations}
headline:
  Accuracy: in_distribution/accuracy
  Tree score for each split: tree_projection/score_per_split
  Rank gap: tree_projection/rank_gap
figure: headline
