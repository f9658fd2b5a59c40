# The natural-text runs of Aoyama, Wilcox and Schneider (arXiv 2511.16893): a billion tokens, for a
# GPU. Give --data.language.files; they used CC-100 English.
data:
  language:
    class_path: Text
    init_args:
      tokenizer: openai-community/gpt2
      context: 64
      held_out: 0.001
  batch_size: 16
model:
  network:
    class_path: Transformer
    init_args:
      width: 768
      heads: 8
      mlp: gelu_tanh
      tied: true
      dropout: 0.1
      weight_std: 0.02
      embedding_std: 0.02
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 2.5e-4
  schedule: cosine
  warmup: 9766
metrics:
  validation: Validation
  induction: Induction
trainer:
  max_steps: 976562
  precision: bf16-mixed
