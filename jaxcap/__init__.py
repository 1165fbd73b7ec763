"""The classic recurrent models of image captioning, in JAX and Flax."""
