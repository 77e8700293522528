"""Writes quantized weights with their values. Run it only while the saved form has that version.

PYTHONPATH=.:tests python tests/stored/make_quantized.py tests/stored/quantized-1.pickle
"""

import pickle
import sys
from pathlib import Path

from quantized.weights import KINDS, decoded, random_saved

import tensorcraft as tc

if __name__ == "__main__":
    stored = {}
    for kind, shape in zip(KINDS, [(2, 3, 45), *[(3, 40)] * 3]):
        dtype = "float16" if kind == "fp8" else "bfloat16"
        saved = random_saved(kind, shape, 32, dtype, shuffled=kind == "int4")
        stored[kind] = tc.QuantizedWeight.from_dict(saved), decoded(saved)
    Path(sys.argv[1]).write_bytes(pickle.dumps(stored, protocol=4))
