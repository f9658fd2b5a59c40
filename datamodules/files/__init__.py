"""Readers for users' files: grammars, treebanks, pairs, text and tokenizers."""
