"""The one training loop, with its optimiser, checkpoints, sharding and logs."""
