"""Losses for any decoder: cross-entropy, self-critical and MIXER."""
