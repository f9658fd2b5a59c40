# Which mechanisms need hierarchy, which need only reuse within a document, and which need neither?
# The model is larger than that of the config, and starts with a previous-token head.
base: phrases
set:
  data.language.init_args: {words: 64, phrases: 8}
  model.network.init_args:
    {layers: 3, mlp: swiglu, mlp_width: 96, norm: rms, bias: false, offset_scale: 10, previous_token_bias: 5}
  model.optimizer.weight_decay: 0.1
  trainer.max_steps: 1000
  metrics:
    oracle: null
    induction: {class_path: Induction, init_args: {sequences: 25}}
    induction_order: {class_path: InductionOrder, init_args: {orders: 3, sequences: 25, stride: 2}}
    hydra: {class_path: Hydra, init_args: {prompts: 256, stride: 4}}
    probe: {class_path: StructuralProbe, init_args: {sentences: 900, stride: 4}}
  analysis.figures: false
cells:
  hierarchy: {}
  shared_words:  # flat phrases of the same mean length, which still share words
    data.language.init_args: {depth: 1, constituents: 6, min_parts: 2, max_parts: 5}
    metrics.probe: null
  reuse_only: {data.language.shared_parts: false}
  one_inventory: {data.language.inventories: 1}
  pool_hierarchy:
    data.language.inventories: 32
    metrics.function_vector: &vector
      {class_path: FunctionVector, init_args: {shots: 3, prompts: 8, shuffled_prompts: 4, stride: 4}}
  pool_reuse_only:
    data.language.inventories: 32
    data.language.shared_parts: false
    metrics.function_vector: *vector
seeds: 4
looks: [4, 10]
compare:  # Each asks whether a score ends above its null by more than the margin of an onset.
  induction_with_hierarchy: {lead: &head induction/prefix_matching, of: hierarchy, expected: 0.1}
  induction_with_reuse_only: {lead: *head, of: reuse_only, expected: 0.1}
  induction_with_one_inventory: {lead: *head, of: one_inventory, expected: 0.1}
  order2_with_hierarchy: {lead: &order2 induction_order/accuracy/k2, of: hierarchy, expected: 0.1}
  order2_with_shared_words: {lead: *order2, of: shared_words, expected: 0.1}
  order2_with_reuse_only: {lead: *order2, of: reuse_only, expected: 0.1}
  vector_with_hierarchy: {lead: &task function_vector/score, of: pool_hierarchy, expected: 0.1}
  vector_with_reuse_only: {lead: *task, of: pool_reuse_only, expected: 0.1}
  repair_with_hierarchy: {lead: hydra/repair, of: hierarchy, expected: 0.1}
  repair_with_reuse_only: {lead: hydra/repair, of: reuse_only, expected: 0.1}
  probe_with_hierarchy: {lead: probe/long_edges, of: hierarchy, expected: 0.1}
  probe_with_reuse_only: {lead: probe/long_edges, of: reuse_only, expected: 0.1}
headline:
  Induction head: induction/prefix_matching
  Induction of order 2: induction_order/accuracy/k2
  Induction of order 3: induction_order/accuracy/k3
  Function vector: function_vector/score
  Self-repair: hydra/repair
  Long edges of the tree: probe/long_edges
figure: headline-one-axis
