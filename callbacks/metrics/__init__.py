"""The metrics, one in each file: `FunctionVector` is in `function_vector.py`."""
