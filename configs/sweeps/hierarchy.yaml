# Rohweder et al.: hierarchy in the data brings induction, function vectors and self-repair. The
# grammar, with word order and per-topic lexicons on and off, beside the n-gram baseline.
base: hierarchy
set:
  data.language.init_args: {context: 64, subjects: 30, verbs: 30, objects: 30, connectors: 10}
  model.network.layers: 2
  trainer.max_steps: 1500
  metrics: {oracle: null, valid_mass: null, induction_order: null, probe: null, tree_projection: null}
  analysis.figures: false
cells:
  - {}
  - {data.language.word_order: false}
  - {data.language.topic_lexicon: false}
  - {data.language.word_order: false, data.language.topic_lexicon: false}
  - data.language: {class_path: HashedNgrams, init_args: {context: 64, words: 100}}
seeds: 3
scores: [validation/context_gain, hydra/slope]
