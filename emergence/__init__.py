"""Measure when mechanisms appear in a transformer, and what in the data made them appear."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
