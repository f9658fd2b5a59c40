"""The parts of `emergence sweep`. Only `checking` and `running` import torch."""
