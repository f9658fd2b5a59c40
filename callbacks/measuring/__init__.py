"""The `Metric` contract, and the code that several metrics share."""
