"""Two languages' text with no pairs in it, and the word vectors that join them."""
