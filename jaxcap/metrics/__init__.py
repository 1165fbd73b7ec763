"""Official scores, computed on the host."""
