# The quick run at three reliabilities: the less often a word's follower returns, the later the
# induction head forms.
base: quick
set:
  trainer.max_steps: 2000
  stop.after: induction/prefix_matching
  analysis.figures: false
grid:
  data.language.reliability: [0.9, 0.6, 0]
seeds: 4
looks: [4, 10]
compare:
  less_reliable:
    onset: induction/prefix_matching
    of: {data.language.reliability: 0.6}
    against: {data.language.reliability: 0.9}
  unreliable:
    onset: induction/prefix_matching
    of: {data.language.reliability: 0}
    against: {data.language.reliability: 0.9}
figure: curve-induction-prefix_matching
