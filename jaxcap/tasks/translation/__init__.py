"""Translation: from sentence pairs to a model that translates."""
