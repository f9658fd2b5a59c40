# Rohweder et al.: hierarchy in the data brings induction, function vectors and self-repair. Their
# grammar stands beside their n-gram baseline, and our controls without word order or topics. The
# cell with bindings rewards copying, and shows that this model and these metrics could succeed.
base: hierarchy
set:
  data.language.init_args: {context: 48, subjects: 12, verbs: 12, objects: 12, connectors: 4}
  model.network.init_args: {width: 48, mlp_width: 64, offset_scale: 40}
  model.optimizer.lr: 5e-3
  trainer.max_steps: 1800
  metrics:
    oracle: null
    valid_mass: null
    probe: null
    tree_projection: null
    induction: {class_path: Induction, init_args: {sequences: 25}}
    induction_order: {class_path: InductionOrder, init_args: {orders: 2, sequences: 10, stride: 1}}
    hydra: {class_path: Hydra, init_args: {prompts: 256, stride: 1}}
    stream_erasure: {class_path: StreamErasure, init_args: {prompts: 64, stride: 1}}
  analysis: {per_decade: 2, every: 200, figures: false}
cells:
  grammar: {}
  no_word_order: {data.language.word_order: false}
  no_topics: {data.language.topic_lexicon: false}
  neither: {data.language.word_order: false, data.language.topic_lexicon: false}
  ngram: {data.language: {class_path: HashedNgrams, init_args: {context: 48, words: 40}}}
  bindings: {data.language.reliability: 0.9}
seeds: 3
looks: [4, 10]
compare:  # Each asks whether a score ends above its null by more than the margin of an onset.
  induction: {lead: induction/prefix_matching, of: grammar, expected: 0.1}
  induction_with_bindings: {lead: induction/prefix_matching, of: bindings, expected: 0.1}
  patching: {lead: context_patching/score, of: grammar, expected: 0.1}
  patching_with_bindings: {lead: context_patching/score, of: bindings, expected: 0.1}
  repair: {lead: hydra/repair, of: grammar, expected: 0.1}
  repair_with_bindings: {lead: hydra/repair, of: bindings, expected: 0.1}
  repair_on_ngrams: {lead: hydra/repair, of: ngram, expected: 0.1}
headline:
  Duplicate-token attention (their induction): induction_order/duplicate_token/k1
  Logit gain from patching (their function vector): context_patching/logit_gain
  Logit drop from erasure (their Hydra effect): stream_erasure/drop/k1
  Prefix matching (ours): induction/prefix_matching
  Accuracy gain from patching (ours): context_patching/score
  Self-repair (ours): hydra/repair
figure: headline
