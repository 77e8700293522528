"""Weights in 4 or 8 bits, and their products with wider activations."""
