"""Train several runs of one shape as one batched model, for `emergence sweep --stack`."""
