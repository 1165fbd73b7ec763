"""Rollouts and beam search. Nothing here knows a model."""
