# Does a given previous-token head bring the induction head sooner? The sham clamps the same head to
# the query's own token, and the ban keeps every head of the first layer from the previous token.
base: induction/small
set:
  trainer.max_steps: 1200
  stop.after: induction/prefix_matching
  metrics.circuit: Circuit
  analysis.figures: false
cells:
  free: {}
  previous_token:
    interventions.head: {class_path: Clamp, init_args: {layer: 0, heads: [0], pattern: previous_token}}
  sham:
    interventions.head: {class_path: Clamp, init_args: {layer: 0, heads: [0], pattern: self}}
  ban:
    interventions.head: {class_path: Forbid, init_args: {layer: 0, offset: 1}}
seeds: 5
compare:
  clamp_against_sham: {onset: &head induction/prefix_matching, of: previous_token, against: sham}
  sham_against_free: {onset: *head, of: sham, against: free}
  ban_against_free: {onset: *head, of: ban, against: free}
figure: curve-induction-prefix_matching
