"""Sentence pairs, read as streams so that a corpus's text is never in memory."""
