"""Finding the resized and recompressed copies of a picture, without ever joining two different ones."""
