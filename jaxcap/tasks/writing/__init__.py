"""What captioning and translation share: a model that writes sentences, its training and its search."""
