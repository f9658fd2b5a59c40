# The PCFG and the n-gram baseline at the size of Rohweder et al., with our 2 × 2 controls. Each run
# is 61 billion tokens: give --gpus_per_run.
base: paper/hierarchy
set:
  metrics: {probe: null, tree_projection: null, valid_mass: null}  # not every cell has syntax
cells:
  - {}
  - {data.language.word_order: false}
  - {data.language.topic_lexicon: false}
  - {data.language.word_order: false, data.language.topic_lexicon: false}
  - {data.language: HashedNgrams}
seeds: 3
scores: [validation/context_gain, hydra/slope]
