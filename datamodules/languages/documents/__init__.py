"""Documents from a hierarchical PCFG, with flat or nested clauses."""
