# Murty et al.'s tree score, and our rank gap, against the amount of tree in the data. At filtering
# level 0 the leaves come from a whole tree, and at level 3 they are independent given the root.
base: controls/tree
grid:
  data.language.filtering: [0, 2, 3]
seeds: 4
looks: [4, 10]
compare:
  tree_score:
    score: tree_projection/score
    of: &tree {data.language.filtering: 0}
    against: &none {data.language.filtering: 3}
  tree_score_of_a_shuffled_chart:
    score: tree_projection/controls/score/shuffled
    of: *tree
    against: *none
  rank_gap: {lead: tree_projection/rank_gap, of: *tree, against: *none}
headline:
  The tree score of Murty et al.: tree_projection/score
  The same score of a shuffled chart: tree_projection/controls/score/shuffled
  Our rank gap: tree_projection/rank_gap
figure: headline
