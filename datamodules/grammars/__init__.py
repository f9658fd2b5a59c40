"""Context-free grammars: their rules, checks, sampler and prefix parser."""
