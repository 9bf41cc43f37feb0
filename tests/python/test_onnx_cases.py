"""Each of ONNX's own node tests must pass or be refused as unsupported."""

import collections

import numpy as np
import onnx
import opsrunner
import pytest
import torch
from onnx_cases import CASES, tensors, with_constant_sizes

TOLERANCES = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 2e-2}
# Its expected values are typed in with four digits.
ROUNDED = "test_averagepool_2d_ceil_last_window_starts_on_pad"


def as_torch(proto):
    array = np.array(onnx.numpy_helper.to_array(proto))
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def load(context, path):
    try:
        return opsrunner.load_onnx(context, path)
    except opsrunner.Error as error:
        if error.code != "unsupported":
            raise
        return None


def check(context, case, graph):
    ports = onnx.load(case / "model.onnx").graph
    wanted = {port.name for port in graph.inputs}
    inputs = {
        port.name: as_torch(tensor).to(context.device)
        for port, tensor in zip(ports.input, tensors(case, "input"), strict=True)
        if port.name in wanted
    }
    results = opsrunner.OpsRunner(context, graph).run(inputs)
    for port, tensor in zip(ports.output, tensors(case, "output"), strict=True):
        expected = as_torch(tensor)
        tolerance = 1e-4 if case.name == ROUNDED else TOLERANCES.get(expected.dtype, 0)
        actual = torch.from_dlpack(results[port.name]).cpu()
        torch.testing.assert_close(
            actual, expected, rtol=10 * tolerance, atol=tolerance, equal_nan=True
        )


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_each_case_passes_or_is_refused(device, request, tmp_path):
    context = request.getfixturevalue(device)
    counts = collections.Counter()
    wrong = []
    for case in sorted(CASES.iterdir()):
        try:
            outcome, graph = "as it is", load(context, case / "model.onnx")
            if graph is None:
                onnx.save(with_constant_sizes(case), tmp_path / "model.onnx")
                outcome, graph = "with constant sizes", load(context, tmp_path / "model.onnx")
            if graph is not None:
                check(context, case, graph)
            counts[outcome if graph is not None else "refused"] += 1
        except (opsrunner.Error, AssertionError) as error:
            wrong.append(f"{case.name}: {error}")
    print(dict(counts))
    assert not wrong, "\n".join(wrong)
    assert counts["as it is"] >= 814
    assert counts["as it is"] + counts["with constant sizes"] >= 1023
