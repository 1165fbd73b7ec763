"""The usual PyTorch toolkit's algorithms, written afresh. Nothing here imports JAX."""
