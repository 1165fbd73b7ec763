"""The benchmark: jaxcap's own functions, timed beside a PyTorch baseline."""
