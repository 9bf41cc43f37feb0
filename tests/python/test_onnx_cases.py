"""Each of ONNX's own node tests must pass or be refused as unsupported."""

import collections

import numpy as np
import onnx
import opsrunner
import pytest
import torch
from onnx_cases import CASES, tensors, with_constant_sizes

TOLERANCES = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 2e-2}
# Their expected values are typed in with four digits.
ROUNDED = {
    "test_averagepool_2d_ceil_last_window_starts_on_pad",
    "test_gridsample_bicubic",
    "test_roialign_aligned_false",
    "test_roialign_aligned_true",
}


def as_torch(proto):
    array = np.array(onnx.numpy_helper.to_array(proto))
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def check(context, case, path):
    graph = opsrunner.load_onnx(context, path)
    ports = onnx.load(path).graph
    wanted = {port.name for port in graph.inputs}
    inputs = {
        port.name: as_torch(tensor).to(context.device)
        for port, tensor in zip(ports.input, tensors(case, "input"), strict=True)
        if port.name in wanted
    }
    results = opsrunner.OpsRunner(context, graph).run(inputs)
    for port, tensor in zip(ports.output, tensors(case, "output"), strict=True):
        expected = as_torch(tensor)
        tolerance = 1e-4 if case.name in ROUNDED else TOLERANCES.get(expected.dtype, 0)
        actual = torch.from_dlpack(results[port.name]).cpu()
        torch.testing.assert_close(
            actual, expected, rtol=10 * tolerance, atol=tolerance, equal_nan=True
        )


def passes(context, case, path):
    try:
        check(context, case, path)
    except opsrunner.Error as error:
        # What depends on an input's values is refused only by the run.
        if error.code != "unsupported" and "is not supported" not in str(error):
            raise
        return False
    return True


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_each_case_passes_or_is_refused(device, request, tmp_path):
    context = request.getfixturevalue(device)
    counts = collections.Counter()
    wrong = []
    for case in sorted(CASES.iterdir()):
        if case.name.startswith("test_bernoulli"):  # It expects NumPy's random numbers.
            continue
        try:
            if not passes(context, case, case / "model.onnx"):
                counts["refused"] += 1
                continue
            counts["passed"] += 1
            # Sizes and axes that are constants take other paths through the importer.
            model = with_constant_sizes(case)
            if model.graph.initializer:
                onnx.save(model, tmp_path / "model.onnx")
                check(context, case, tmp_path / "model.onnx")
        except (opsrunner.Error, AssertionError) as error:
            wrong.append(f"{case.name}: {error}")
    print(dict(counts))
    assert not wrong, "\n".join(wrong)
    assert counts["passed"] >= 1300
