# Every metric on data that rewards induction (bindings) and function vectors (tasks) by design, so
# their appearance here says nothing of what hierarchy causes. About five minutes.
data:
  language:
    class_path: Mixture
    init_args:
      parts:
        grammar:
          class_path: RecursiveDocuments
          init_args:
            context: 75
            subjects: 16
            verbs: 16
            objects: 16
            connectors: 8
            reliability: 0.9
        tasks:
          class_path: Tasks
          init_args:
            context: 75  # three documents
model:
  network:
    class_path: Transformer
    init_args:
      layers: 3
      mlp_width: 128
      positions: offset_bias
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 3e-3
      betas: [0.9, 0.98]
  warmup: 100
metrics:
  validation: Validation
  oracle: Oracle
  valid_mass: ValidMass
  induction: Induction
  induction_order: InductionOrder
  function_vector: FunctionVector
  context_patching: ContextPatching
  hydra: Hydra
  probe: StructuralProbe
  tree_projection: TreeProjection
trainer:
  max_steps: 5000
