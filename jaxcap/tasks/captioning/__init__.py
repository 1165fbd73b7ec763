"""Captioning: from images and their captions to a model that describes others."""
