# Aoyama et al.: induction heads need bigrams to repeat both often and reliably, and reliability
# matters more.
base: induction/primed
set:
  stop.after: induction/prefix_matching
  analysis.figures: false
grid:
  data.language.frequency: [0.1, 0.3, 0.6, 0.9]
  data.language.reliability: [0.1, 0.3, 0.6, 0.9]
seeds: 3
looks: [5, 10]
compare:
  frequency:
    onset: induction/prefix_matching
    of: &rare {data.language.frequency: 0.3, data.language.reliability: 0.9}
    against: &both {data.language.frequency: 0.9, data.language.reliability: 0.9}
  reliability:
    onset: induction/prefix_matching
    of: &unreliable {data.language.frequency: 0.9, data.language.reliability: 0.3}
    against: *both
  reliability_matters_more: {onset: induction/prefix_matching, of: *unreliable, against: *rare}
figure: map-induction-prefix_matching
