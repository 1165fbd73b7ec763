"""Captioned images, from the layouts that people already have."""
