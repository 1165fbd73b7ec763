"""Captioning: from photographs and captions to batches, stages, scores and predictions."""
