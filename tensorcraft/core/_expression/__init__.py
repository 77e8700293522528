"""The one expression mechanism: GEMM epilogues and elementwise operations are both built on it."""
