"""Readers, vocabularies, images, the feature store and batch plans."""
