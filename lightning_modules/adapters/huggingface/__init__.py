"""Hugging Face models: the adapter in, and the export out."""
