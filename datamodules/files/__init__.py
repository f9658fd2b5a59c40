"""The readers of users' files: grammars, treebanks, pairs, text and tokenizers."""
