"""What the tasks that read images share: the encoder, its features, and the ways to name an image."""
