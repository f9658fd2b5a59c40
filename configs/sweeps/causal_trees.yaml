# Does the rank gap find a tree in a causal model? This is controls/tree, trained to predict the next
# leaf. At filtering level 3 the leaves are independent given the root.
base: controls/tree
set:
  data.objective: next_token
  model.network.causal: true
grid:
  data.language.filtering: [0, 3]
seeds: 4
looks: [4, 10]
compare:
  tree: {lead: tree_projection/rank_gap, of: {data.language.filtering: 0}, expected: 0.05}
  no_tree: {lead: tree_projection/rank_gap, of: {data.language.filtering: 3}, expected: 0.05}
figure: curve-tree_projection-rank_gap
