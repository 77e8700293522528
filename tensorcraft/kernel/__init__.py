"""Private: tc.Kernel, which runs a user's own CUDA source."""
