# Is there a step after which removing the repetition no longer prevents the induction head? Each
# seed's run is forked at each step, and goes on with words that no longer predict their followers.
base: induction/small
set:
  trainer.max_steps: 900
  analysis.figures: false
forks:
  steps: [50, 100, 150, 200, 300, 450]
  changes:
    no_repetition: {data.language.reliability: 0}
seeds: 5
compare:
  early_removal_prevents: {share: &head induction/prefix_matching, of: {step: 50}, against: {fork: null}}
  late_removal_does_not: {share: *head, of: {step: 450}, against: {step: 50}}
  the_head_is_kept: {lead: *head, of: {step: 450}, expected: 0.1}
figure: forks
