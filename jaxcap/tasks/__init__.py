"""What each kind of problem needs: its batches, loss, evaluation and predictions."""
