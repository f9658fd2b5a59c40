# Aoyama et al.: no induction head forms without local dependency, however much repetition there is.
# Near the frontier of the sweep repetition, categories and the marginal matter too.
base: induction/primed
set:
  data.language.init_args: {frequency: 0.75, reliability: 0.85}
  trainer.max_steps: 1800
  stop.after: induction/prefix_matching
  analysis.figures: false
cells:
  uniform: {}
  gaussian: {data.language.marginal: gaussian}
  zipf: {data.language.marginal: zipf}
  uniform_categories: {data.language.categories: true}
  gaussian_categories: {data.language.marginal: gaussian, data.language.categories: true}
  zipf_categories: {data.language.marginal: zipf, data.language.categories: true}
  dependency: {data.language.frequency: 0.95, data.language.reliability: 0.95}
  no_dependency:  # The optimiser's settings go back to their defaults, since nothing is optimised.
    data.language.init_args:
      {frequency: 0.95, reliability: 0.95, dependency: false, entropy: 6.2, category_count: 50}
seeds: 3
looks: [5, 10]
compare:
  forms_without_dependency: {lead: &head induction/prefix_matching, of: no_dependency, expected: 0.1}
  no_dependency: {onset: *head, of: no_dependency, against: dependency}
  categories: {onset: *head, of: uniform_categories, against: uniform}
  gaussian: {onset: *head, of: gaussian, against: uniform}
  zipf: {onset: *head, of: zipf, against: uniform}
figure: onset-induction-prefix_matching
