"""`compare`, on modules that agree and on some that are made not to."""

import math

import opsrunner
import pytest
import torch
from export_models import OTHERS, SEVEN
from exporting import Function, randomised
from torch import nn

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


def test_each_call_of_each_module_has_a_row():
    act = nn.ReLU(inplace=True)
    module = randomised(nn.Sequential(nn.Linear(4, 5), act, nn.Sequential(nn.Linear(5, 2)), act))
    comparison = opsrunner.compare(module, {"x": X})
    assert [(row.module, row.kind, row.call, row.shape) for row in comparison.rows] == [
        ("0", "Linear", 0, (3, 5)),
        ("1", "ReLU", 0, (3, 5)),
        ("2.0", "Linear", 0, (3, 2)),
        ("2", "Sequential", 0, (3, 2)),
        ("1", "ReLU", 1, (3, 2)),
        ("", "Sequential", 0, (3, 2)),
    ]
    assert max(row.error for row in comparison.rows) < 1e-6
    assert comparison.first_divergence is None
    lines = str(comparison).splitlines()
    assert lines[5].split()[:4] == ["1", "(call", "2)", "ReLU"]
    assert lines[-1] == "No module differs by more than 0.0001."
    assert not any(part._forward_hooks for part in module.modules())


def test_the_first_module_that_diverges_is_named():
    odd = Function(lambda x: x * 1.01 if torch.compiler.is_exporting() else x)
    module = nn.Sequential(nn.Tanh(), nn.Sequential(nn.Identity(), odd), nn.ReLU())
    comparison = opsrunner.compare(module, {"x": X})
    assert comparison.first_divergence.module == "1.1"
    assert comparison.first_divergence.error == pytest.approx(0.01, rel=1e-3)
    assert str(comparison).count("differs") == 4
    assert str(comparison).endswith("1.1 is the first to differ by more than 0.0001.")
    assert opsrunner.compare(module, {"x": X}, tolerance=0.02).first_divergence is None


def test_it_finds_where_f16_overflows():
    module = nn.Sequential(nn.Tanh(), Function(lambda x: x * 1e6), nn.LayerNorm(4))
    comparison = opsrunner.compare(module, {"x": X}, dtype=torch.float16)
    assert comparison.tolerance == 1e-2
    assert 1e-5 < comparison.rows[0].error < 1e-3
    assert (comparison.first_divergence.module, comparison.first_divergence.error) == (
        "1",
        math.inf,
    )


def test_masks_and_integers_neither_hide_nor_make_errors():
    def function(x):
        shift = float(torch.compiler.is_exporting())
        masked = (x + shift).masked_fill(x > 0, torch.finfo(x.dtype).min)
        return {
            "masked": masked,
            "same": x.log(),
            "ids": x.argmax(1) + (x[:, 0] == X[0, 0]) * int(shift),
        }

    errors = {row.output: row.error for row in opsrunner.compare(Function(function), {"x": X}).rows}
    assert errors["masked"] > 0.5
    assert errors["same"] < 1e-6
    assert errors["ids"] == 1 / 3


def test_a_transformer_agrees_module_by_module():
    model = OTHERS["llama"]
    comparison = opsrunner.compare(model.module(), model.inputs(3, 7))
    assert comparison.first_divergence is None
    places = [(row.module, row.output) for row in comparison.rows]
    assert ("model.layers.0.self_attn", "output_0") in places
    assert places[-1] == ("", "logits")


def test_a_transformer_agrees_in_f16_on_a_gpu(gpu):
    model = SEVEN["bert"]
    inputs = model.inputs(3, 20)
    comparison = opsrunner.compare(model.module(), inputs, device=gpu.device, dtype=torch.float16)
    assert comparison.first_divergence is None, comparison
    assert comparison.rows[-1].error > 1e-5


@pytest.mark.parametrize("options", [{"dtype": torch.int32}, {"tolerance": -1}, {"device": "tpu"}])
def test_bad_options_are_refused(options):
    with pytest.raises(opsrunner.Error) as caught:
        opsrunner.compare(nn.ReLU(), {"x": X}, **options)
    assert caught.value.code == "argument"
