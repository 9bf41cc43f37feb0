"""ONNX's own node tests, which its wheel holds."""

from pathlib import Path

import onnx

CASES = Path(onnx.__file__).parent / "backend/test/data/node"


def tensors(case, kind):
    files = sorted(case.glob(f"test_data_set_0/{kind}_*.pb"), key=lambda f: (len(f.name), f.name))
    return [onnx.load_tensor(file) for file in files]


def with_constant_sizes(case):
    """The model with its vectors of sizes and axes as initializers, as exporters write them."""
    model = onnx.load(case / "model.onnx")
    ports = model.graph.input
    if not all(port.type.HasField("tensor_type") for port in ports):
        return model
    makes_a_shape = model.graph.node[0].op_type in ("ConstantOfShape", "Range", "If")
    for index, (port, tensor) in enumerate(zip(ports, tensors(case, "input"), strict=True)):
        if len(tensor.dims) <= 1 and (index > 0 or makes_a_shape):
            tensor.name = port.name
            model.graph.initializer.append(tensor)
    return model
