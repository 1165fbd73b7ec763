"""Aesthetics: from critiques of images to a model that scores others and comments on them."""
