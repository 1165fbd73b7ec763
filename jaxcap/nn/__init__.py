"""Layers, cells, attention, image encoders and the decoder contract."""
