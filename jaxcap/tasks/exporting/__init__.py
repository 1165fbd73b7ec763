"""Exports: a run without its training state, to share or to serve."""
