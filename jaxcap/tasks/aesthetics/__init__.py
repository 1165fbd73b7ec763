"""Aesthetics: from critiques of photographs to a run that scores and criticises others."""
