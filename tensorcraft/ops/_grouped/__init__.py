"""Products of groups of rows, and the mixture of experts that is built on them."""
