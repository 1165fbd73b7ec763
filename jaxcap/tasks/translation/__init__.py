"""Translation: from sentence pairs to a run that translates."""
