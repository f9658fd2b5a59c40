# Does the induction head need repetition that can be relied on? Each seed's run is forked at step
# 100, before the head forms, and the fork's repetitions stop being reliable.
base: induction/small
set:
  trainer.max_steps: 700
  analysis.figures: false
seeds: 6
forks:
  steps: [100]
  changes:
    unreliable: {data.language.reliability: 0}
compare:
  unreliable_repetition:
    share: induction/prefix_matching
    of: {fork: unreliable}
    against: {fork: null}
