"""Files as PyTorch's exporter and ONNX Runtime's tools write them, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import opsrunner
import pytest
import torch
import torchvision
from exporting import Function, randomised
from onnxruntime import quantization
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["cpu", "gpu"])
def context(request):
    torch.manual_seed(0)
    return request.getfixturevalue(request.param)


def written(folder, module, x, axes):
    path = folder / "m.onnx"
    torch.onnx.export(module, (x,), path, input_names=["x"], dynamic_axes={"x": axes}, dynamo=False)
    return path


def expect_agreement(context, path, samples, tolerance=1e-4):
    session = onnxruntime.InferenceSession(path)
    runner = opsrunner.OpsRunner(context, opsrunner.load_onnx(context, path))
    for x in samples:
        found = [own.cpu().numpy() for own in runner.run({"x": x.to(context.device)}).values()]
        for own, wanted in zip(found, session.run(None, {"x": x.numpy()}), strict=True):
            assert own.shape == wanted.shape
            assert np.linalg.norm(own - wanted) <= tolerance * np.linalg.norm(wanted)


def ops_of(path):
    return {node.op_type for node in onnx.load(path).graph.node}


class Scripted(nn.Module):
    def forward(self, x):
        total = torch.zeros_like(x[0])
        for i in range(x.shape[0]):
            if bool(x[i].sum() > 0):
                total = total * 0.5 + x[i]
        while bool(total.abs().max() > 0.1):
            total = total / 2
        return total


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.LSTM(4, 5, bidirectional=True)

    def forward(self, x):
        lengths = (x[..., 0] > 0).sum(0).clamp(min=1)
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
        outputs, (last, _) = self.layer(packed)
        return nn.utils.rnn.pad_packed_sequence(outputs)[0], last


MODULES = {
    "scripted": lambda: torch.jit.script(Scripted()),
    "packed": Packed,
    "selections": lambda: Function(lambda x: (x[x > 0].sort()[0], (x > 1).nonzero())),
}


@pytest.mark.parametrize("name", MODULES)
def test_control_flow(context, tmp_path, name):
    samples = [torch.randn(steps, 3, 4) for steps in (5, 2, 17)]
    path = written(tmp_path, MODULES[name](), samples[0], {0: "steps"})
    expect_agreement(context, path, samples)


def test_faster_r_cnn_on_images_of_any_size(context, tmp_path):
    detector = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None,
        num_classes=5,
        min_size=96,
        max_size=128,
        rpn_post_nms_top_n_test=20,
        rpn_score_thresh=0.0,
        box_detections_per_img=10,
    )
    images = [torch.rand(1, 3, *size) for size in ((100, 120), (64, 64), (150, 90))]
    path = written(tmp_path, randomised(detector), images[0], {2: "height", 3: "width"})
    expect_agreement(context, path, images)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(4, 4, 3, padding=1), nn.Linear(8, 6)

    def forward(self, x):
        y = nn.functional.leaky_relu(self.conv(x) + x) * x.sigmoid()
        pooled = nn.functional.avg_pool2d(torch.cat([x, y], 1), 2)
        return self.head(nn.functional.adaptive_avg_pool2d(pooled, 1).flatten(1)).softmax(1)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.left = iter(samples)

    def get_next(self):
        x = next(self.left, None)
        return None if x is None else {"x": x.numpy()}


@pytest.mark.parametrize("form", ["QOperator", "QDQ"])
def test_static_quantisation(context, tmp_path, form):
    samples = [torch.randn(batch, 4, 6, 6) for batch in (2, 1, 5)]
    plain, path = written(tmp_path, Block(), samples[0], {0: "batch"}), tmp_path / "q.onnx"
    u8 = quantization.QuantType.QUInt8
    options = {"activation_type": u8, "weight_type": u8}
    form = quantization.QuantFormat[form]
    quantization.quantize_static(plain, path, Samples(samples), form, **options)
    assert form.name == "QDQ" or {"QGemm", "QLinearAdd", "QLinearConcat"} <= ops_of(path)
    # About one step of the result.
    expect_agreement(context, path, samples, 2e-2)


def test_a_dynamically_quantised_lstm(context, tmp_path):
    samples = [torch.randn(steps, 2, 16) for steps in (5, 1, 12)]
    plain = written(tmp_path, nn.LSTM(16, 8, bidirectional=True), samples[0], {0: "steps"})
    quantization.quantize_dynamic(
        plain, tmp_path / "q.onnx", weight_type=quantization.QuantType.QUInt8
    )
    assert "DynamicQuantizeLSTM" in ops_of(tmp_path / "q.onnx")
    # ONNX Runtime also rounds the activations to 8 bits.
    expect_agreement(context, tmp_path / "q.onnx", samples, 2e-2)
