"""Critiques of photographs, aspect by aspect: PCCD, tables, and generated faults."""
