"""Many small networks at once, as batched NumPy arrays, and the ways to train them."""
