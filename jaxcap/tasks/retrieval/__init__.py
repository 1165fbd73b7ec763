"""Finding sentences for images, and images for sentences."""
