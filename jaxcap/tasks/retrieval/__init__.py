"""Retrieval: finding sentences for images, and images for sentences."""
