"""Labelled documents: tables and folders of them, their sentences, and their layout for the model."""
