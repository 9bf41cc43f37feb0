"""Writes ONNX's node tests into a folder, each with its small inputs as initializers."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from onnx_cases import CASES, with_constant_sizes

if __name__ == "__main__":
    for case in CASES.iterdir():
        model = with_constant_sizes(case).SerializeToString()
        if len(model) <= 6000:
            Path(sys.argv[1], case.name).write_bytes(model)
