"""The backend traces a layer that repeats only once, and that changes no result."""

import contextlib
import copy
import warnings

import opsrunner
import pytest
import torch
from opsrunner.pytorch._compile import outline
from test_compile import assert_same, autocast_depth, bert, compiled, llama
from torch import nn


@pytest.fixture
def stand_ins(monkeypatch):
    """For each outline that was compiled, the number of layers that were not traced."""
    found, plain = [], outline.Outline.inline

    def inline(self, graph):
        count = len(graph.find_nodes(op="call_function", target=outline._REPEAT))
        plain(self, graph)
        found.append(count)

    monkeypatch.setattr(outline.Outline, "inline", inline)
    return found


class Layer(nn.Module):
    def __init__(self, step, factor=2):
        super().__init__()
        self.linear, self.norm = nn.Linear(8, 8), nn.BatchNorm1d(8)
        self.register_buffer("state", torch.randn(8))
        self.step, self.factor = step, factor

    def forward(self, x):
        y = self.linear(x.tanh() * self.factor).sin() + x.cos() - self.state.abs()
        return self.step(self, x, y)


def stack(step, device):
    return nn.Sequential(*[Layer(step) for _ in range(4)]).to(device)


def overwrite(layer, x, y):
    y[:, :2] = x[:, 2:4]
    return y.relu_()


def in_half(layer, x, y):
    with torch.autocast(x.device.type, torch.bfloat16):
        return y + layer.linear(torch.zeros_like(y)).float()


#: Each with the number of layers for which an op can stand in.
STEPS = {
    "plain": (lambda layer, x, y: y, 3),
    "a view of its own result": (lambda layer, x, y: y.view(-1).view(x.shape), 3),
    "writes its own tensors": (overwrite, 3),
    "a literal": (lambda layer, x, y: y * torch.tensor([1.0, 2] * 4, device=y.device), 3),
    "writes its input": (lambda layer, x, y: y + x.mul_(0.5), 0),
    "writes a view of its input": (lambda layer, x, y: y + x[0].add_(1), 0),
    "returns its input": (lambda layer, x, y: x.copy_(y), 0),
    "writes a buffer": (lambda layer, x, y: y + layer.state.add_(y[0]), 0),
    "updates statistics": (lambda layer, x, y: layer.norm(y), 0),
    "autocast": (in_half, 3),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", STEPS)
def test_layers_give_and_write_what_they_do_in_pytorch(name, dynamic, device, stand_ins):
    step, expected = STEPS[name]
    model = stack(step, device)
    plain, ours = copy.deepcopy(model), compiled(model, dynamic=dynamic)
    for _ in range(2):
        x = torch.randn(5, 8, device=device)
        given = x.clone()
        torch.testing.assert_close(
            (ours(given), given, model.state_dict()),
            (plain(x), x, plain.state_dict()),
            atol=1e-4,
            rtol=1e-4,
        )
    assert sum(stand_ins) == expected


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("make", [bert, llama])
def test_a_transformer_has_one_layer_traced(make, dynamic, device, stand_ins):
    model = make().eval().to(device)

    def logits(ids):
        return model(ids)[0]

    assert_same(compiled(logits, dynamic=dynamic), logits, torch.randint(96, (3, 7), device=device))
    assert stand_ins == [model.config.num_hidden_layers - 1]


def test_layers_that_differ_in_a_number_are_two_kinds(device, stand_ins):
    step = STEPS["plain"][0]
    model = nn.Sequential(*[Layer(step, factor) for factor in (2, 3, 2, 3, 3, 4)]).to(device)
    assert_same(compiled(model), model, torch.randn(5, 8, device=device))
    assert stand_ins == [3]


def test_a_result_may_be_unused_or_written_later(device, stand_ins):
    layers = stack(STEPS["plain"][0], device)

    def function(x):
        layers[0](x).sum()
        second = layers[1](x).add_(1)
        return second, layers[3](layers[2](x))

    assert_same(compiled(function), function, torch.randn(5, 8, device=device))
    assert stand_ins == [3]


def test_each_layer_draws_its_own_random_numbers(device, stand_ins):
    model = stack(lambda layer, x, y: y + torch.rand(8, device=x.device), device)
    x, results = torch.randn(5, 8, device=device), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for side in (model, compiled(model)):
            torch.manual_seed(1)
            results.append(side(x))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    assert stand_ins == [3]
    assert any("4 of aten.rand" in str(own.message) for own in caught)


@pytest.mark.parametrize("name", ["writes a buffer", "updates statistics"])
def test_layers_whose_results_are_unused_still_write(name, device):
    model = stack(STEPS[name][0], device)
    plain, x = copy.deepcopy(model), torch.randn(5, 8, device=device)

    def warm_up(x):
        model(x)

    compiled(warm_up)(x)
    plain(x)
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("overlaps", [False, True])
def test_a_write_to_a_result_with_overlaps_or_gaps_reaches_its_base(overlaps, device):
    layers = stack(lambda layer, x, y: y[:1].expand(5, 8) if overlaps else y[:, :4], device)

    def function(x):
        results = [own(x) for own in layers]
        results[2][0].add_(1)
        return results

    with pytest.warns(UserWarning, match="expanded") if overlaps else contextlib.nullcontext():
        assert_same(compiled(function), function, torch.randn(5, 8, device=device))


def test_a_layer_may_change_the_shape_of_its_input(device):
    layers = stack(lambda layer, x, y: y + x.unsqueeze_(0).sum(), device)

    def function(x):
        inputs = [x + i for i in range(4)]
        return [layer(own) + own[0, 1, 2] for layer, own in zip(layers, inputs, strict=True)]

    assert_same(compiled(function), function, torch.randn(5, 8, device=device))


@pytest.mark.parametrize("changes_shape", [False, True])
def test_layers_that_do_not_repeat_leave_autocast(changes_shape, device, monkeypatch, stand_ins):
    if not changes_shape:
        monkeypatch.setattr(outline, "layout_of", id)
    layers = stack(lambda layer, x, y: y + x.unsqueeze_(0).sum() if changes_shape else y, device)

    def function(x):
        inputs = [x + i for i in range(4)]
        with torch.autocast(x.device.type, enabled=False):
            return [
                layer(own) + (own[0, 1, 2] if changes_shape else 1)
                for layer, own in zip(layers, inputs, strict=True)
            ]

    assert_same(compiled(function), function, torch.randn(5, 8, device=device))
    assert (stand_ins, autocast_depth()) == ([], 0)


def test_a_fault_names_its_own_layer(device, stand_ins):
    model = stack(lambda layer, x, y: y.index_select(1, layer.ids), device)
    for layer in model:
        layer.register_buffer("ids", torch.arange(8, device=device))
    model[2].ids[5] = 99
    with pytest.raises(opsrunner.Error, match=r"\.2/index_select.*99"):
        compiled(model)(torch.randn(5, 8, device=device))
    assert stand_ins == [3]
