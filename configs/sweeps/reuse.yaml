# Is reuse alone enough for an induction head, when a document has few phrases and so repeats each
# often? These phrases are flat, and share no word.
base: phrases
set:
  data.language.init_args: {words: 24, depth: 1, min_parts: 2, max_parts: 5, shared_parts: false}
  stop.after: induction/prefix_matching
  metrics: {oracle: null, induction_order: null}
  metrics.induction.sequences: 25
  analysis.figures: false
seeds: 4
looks: [4, 10]
compare:
  induction: {lead: induction/prefix_matching, expected: 0.1}
figure: curve-induction-prefix_matching
