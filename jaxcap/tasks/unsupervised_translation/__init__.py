"""Unsupervised translation: from two languages' text to a run that translates both ways."""
