"""Exports whose sizes, branches, loops or random numbers depend on data."""

import opsrunner
import pytest
import torch
import torchvision
from exporting import BATCH, Function, load, nodes, randomised
from torch import nn

ROWS = {"x": {0: "rows"}}


@pytest.fixture(params=["cpu", "gpu"])
def context(request):
    return request.getfixturevalue(request.param)


def run(runner, context, **inputs):
    results = runner.run({name: x.to(context.device) for name, x in inputs.items()})
    return [torch.from_dlpack(own).cpu() for own in results.values()]


def expect_agreement(context, folder, module, samples, dynamic=None, tolerance=1e-5):
    opsrunner.export(module, {"x": samples[0]}, folder, dynamic)
    runner = load(context, folder)
    for x in samples:
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            wanted = torch.utils._pytree.tree_leaves(module(x))
        found = run(runner, context, x=x)
        torch.testing.assert_close(found, wanted, atol=tolerance, rtol=10 * tolerance)
    return runner


def rows():
    generator = torch.Generator().manual_seed(0)
    drawn = [torch.randn(count, 4, generator=generator) for count in (6, 1, 31)]
    return [*drawn, -drawn[0].abs(), drawn[0].abs()]


def boxes(x):
    return torch.cat([x[:, :2], x[:, :2] + 1 + x[:, 2:].abs()], 1)


def masked_update(x):
    y = x.clone()
    y[x > 0] = x[x > 0].cumsum(0)
    return y


SIZES = {
    "nonzero": lambda x: (x > 0).nonzero(),
    "a mask of rows": lambda x: x[x[:, 0] > 0].softmax(-1).sum(0),
    "a mask of elements": lambda x: x.masked_select(x > 0.5) * 2,
    "a masked update": masked_update,
    "a slice of a selection": lambda x: x[x[:, 0] > 0][1:4],
    "unique": lambda x: torch.unique(x.round(), return_inverse=True, return_counts=True),
    "runs": lambda x: torch.unique_consecutive(x.sign().long(), return_counts=True),
    "repeats": lambda x: x.repeat_interleave((x[:, 0] > 0).long() * 3, 0),
    "bincount": lambda x: (x.abs() * 2).long().flatten().bincount(),
    "a length from item": lambda x: torch.arange((x > 0).sum().item()) + x.shape[0],
    "a negative item": lambda x: x + x.sum().long().item(),
    "nms": lambda x: torchvision.ops.nms(boxes(x), x.sum(1), 0.2),
    "nms by class": lambda x: torchvision.ops.batched_nms(
        boxes(x), x.sum(1), (x[:, 2] * 1.5).long(), 0.1
    ),
}


@pytest.mark.parametrize("name", SIZES)
def test_sizes_that_depend_on_data(context, tmp_path, name):
    assert expect_agreement(context, tmp_path, Function(SIZES[name]), rows(), ROWS).depends_on_data


def test_a_test_for_emptiness_becomes_a_fault(context, tmp_path):
    def positives(x):
        found = x[x > 0]
        return found * 2 if found.numel() > 0 else x

    runner = expect_agreement(context, tmp_path, Function(positives), [torch.randn(9, 9)])
    with pytest.raises(opsrunner.Error, match="a size that depends on data"):
        run(runner, context, x=-torch.ones(9, 9))


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.cheap, self.costly = nn.Linear(4, 3), nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 3))

    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: self.cheap(x), lambda x: self.costly(x), (x,)) + 1


def halving(x):
    def step(count, x):
        return count + 1, torch.cond(count % 2 == 0, lambda x: x / 2, lambda x: x / 3, (x,))

    return torch.while_loop(lambda _, x: x.abs().amax() > 0.01, step, (torch.tensor(0), x))


CONTROL = {
    "weights in branches": Gate(),
    "sizes that differ": Function(
        lambda x: torch.cond(x.sum() > 0, lambda x: x.repeat(2, 1), lambda x: -x, (x,)).cumsum(0)
    ),
    "a branch in a loop": Function(halving),
}


@pytest.mark.parametrize("name", CONTROL)
def test_branches_and_loops(context, tmp_path, name):
    assert expect_agreement(context, tmp_path, CONTROL[name], rows(), ROWS).depends_on_data


def test_a_branch_on_a_size_needs_no_data(context, tmp_path):
    module = Function(lambda x: torch.cond(x.shape[0] > 8, torch.sin, torch.cos, (x,)))
    assert not expect_agreement(context, tmp_path, module, rows(), ROWS).depends_on_data


@pytest.mark.parametrize(
    "layer",
    [
        nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True),
        nn.GRU(4, 5, 2, bias=False, batch_first=True),
        nn.RNN(4, 3, nonlinearity="relu", bidirectional=True),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_recurrent_layers_take_any_length(context, tmp_path, layer):
    samples = [torch.randn(shape) for shape in ((2, 5, 4), (1, 1, 4), (3, 40, 4))]
    expect_agreement(context, tmp_path, layer, samples, {"x": BATCH | {1: "steps"}})
    ops = [node["op"] for node in nodes(tmp_path)]
    assert ops.count(type(layer).__name__.lower()) == layer.num_layers


def spectrum(x):
    return torch.stft(x, 16, 4, window=torch.hann_window(16), return_complex=True)


TURNS = torch.polar(torch.ones(8), torch.arange(8.0))
SIGNALS = {
    "magnitudes": lambda x: spectrum(x).abs() ** 2,
    "parts": lambda x: torch.view_as_real(spectrum(x)[:, 1:].transpose(1, 2)),
    "a filter": lambda x: torch.fft.irfft(torch.fft.rfft(x[:, :14]) * TURNS, 14, norm="ortho"),
    "rope": lambda x: (torch.view_as_complex(x[:, :16].reshape(-1, 8, 2).clone()) * TURNS).real,
}


@pytest.mark.parametrize("name", SIGNALS)
def test_complex_numbers_inside_a_module(context, tmp_path, name):
    samples = [torch.randn(2, 40), torch.randn(3, 77)]
    dynamic = {"x": BATCH | {1: "samples"}}
    expect_agreement(context, tmp_path, Function(SIGNALS[name]), samples, dynamic, 1e-4)


def test_random_numbers_follow_from_the_seed(context, tmp_path):
    noisy = Function(lambda x: (x + torch.randn_like(x), torch.rand(x.shape), torch.rand(x.shape)))
    x = torch.zeros(5000, 4)
    with pytest.raises(opsrunner.Error, match="seed"):
        opsrunner.export(noisy, {"x": x[:3]}, tmp_path, ROWS)
    opsrunner.export(noisy, {"x": x[:3]}, tmp_path, ROWS, seed="seed")
    runner = load(context, tmp_path)
    first, again, other = (run(runner, context, x=x, seed=torch.tensor(n)) for n in (1, 1, 2))
    torch.testing.assert_close(first, again, atol=0, rtol=0)
    assert not torch.equal(first[0], other[0])
    assert not torch.equal(first[1], first[2])
    assert float(first[0].std()) == pytest.approx(1, abs=0.02)
    assert float(first[1].mean()) == pytest.approx(0.5, abs=0.01)


def test_faster_r_cnn(context, tmp_path):
    torch.manual_seed(0)
    detector = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None,
        num_classes=5,
        min_size=96,
        max_size=128,
        rpn_post_nms_top_n_test=20,
        rpn_score_thresh=0.0,
        box_detections_per_img=10,
    )
    images = [torch.rand(1, 3, 100, 120) for _ in range(3)]
    expect_agreement(context, tmp_path, randomised(detector), images, tolerance=1e-3)
