"""Load Hugging Face models as our `Model`, and export our models to transformers."""
