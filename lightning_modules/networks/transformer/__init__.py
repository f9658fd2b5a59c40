"""Our GPT- and BERT-style network."""
