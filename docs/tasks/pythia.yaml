# The three mechanisms of Rohweder et al. on a published model, with samples that a CPU can measure.
# Give --data.language.files a text for Hydra.
data:
  language:
    init_args:
      context: 64
      tasks: [capitals.tsv, past_tense.tsv]
      template: "{input}: {output},"
metrics:
  induction:
    class_path: Induction
    init_args: {sequences: 10}
  function_vector:
    class_path: FunctionVector
    init_args: {shots: 5, prompts: 10, shuffled_prompts: 2, queries: 10}
  hydra:
    class_path: Hydra
    init_args: {prompts: 48, donors: 1}
