"""The training losses, from cross-entropy to SCST, and the rewards that they use."""
