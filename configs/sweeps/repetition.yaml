# Aoyama et al.: induction heads need bigrams to repeat both often and reliably, and reliability
# matters more. The grid is where this small model has its frontier.
base: induction/primed
set:
  stop.after: induction/prefix_matching
  analysis.figures: false
grid:
  data.language.frequency: [0.65, 0.75, 0.85, 0.95]
  data.language.reliability: [0.65, 0.75, 0.85, 0.95]
seeds: 3
looks: [5, 10]
compare:
  frequency:
    onset: induction/prefix_matching
    of: &rare {data.language.frequency: 0.75, data.language.reliability: 0.95}
    against: &both {data.language.frequency: 0.95, data.language.reliability: 0.95}
  reliability:
    onset: induction/prefix_matching
    of: &unreliable {data.language.frequency: 0.95, data.language.reliability: 0.75}
    against: *both
  reliability_matters_more: {onset: induction/prefix_matching, of: *unreliable, against: *rare}
figure: map-induction-prefix_matching
