"""Critiques of images, aspect by aspect: PCCD, tables, and generated faults."""
