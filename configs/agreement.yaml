# When is subject-verb agreement learned, and does it reach what training never had? In each
# condition but the first, the noun nearest to the verb has the other number. Under a minute.
data:
  language:
    class_path: Grammar
    init_args:
      path: agreement_shallow
      context: 32
model:
  network:
    class_path: Transformer
    init_args:
      positions: rotary
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 3e-3
      betas: [0.9, 0.98]
  warmup: 50
metrics:
  validation: Validation
  oracle: Oracle
  pairs:
    class_path: MinimalPairs
    init_args:
      grammar: agreement
      swap: [[Vi_sg, Vi_pl], [Vt_sg, Vt_pl]]
      conditions:
        adjacent:  # The bigram predictor gets these right, so they can have no onset.
          - the N_sg [Vi_sg]
          - the N_pl [Vi_pl]
        across_phrase:
          - the N_sg P the N_pl [Vi_sg]
          - the N_pl P the N_sg [Vi_pl]
        across_subject_relative:
          - the N_sg that Vt_sg the N_pl [Vi_sg]
          - the N_pl that Vt_pl the N_sg [Vi_pl]
        held_out_depth:
          - the N_sg that Vt_sg the N_pl that Vt_pl the N_pl [Vi_sg]
          - the N_pl that Vt_pl the N_sg that Vt_sg the N_sg [Vi_pl]
        held_out_object_relative:
          - the N_sg that the N_pl Vt_pl [Vi_sg]
          - the N_pl that the N_sg Vt_sg [Vi_pl]
        held_out_inner_verb:  # Here it is the first noun that misleads.
          - the N_sg that the N_pl [Vt_pl] Vi_sg
          - the N_pl that the N_sg [Vt_sg] Vi_pl
analysis:
  per_decade: 12
trainer:
  max_steps: 600
