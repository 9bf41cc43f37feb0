"""Exports on the values and types where a translation that is only nearly right goes wrong."""

import math
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import opsrunner
import pytest
import torch
import torch.nn.functional as F
from exporting import BATCH, Function, load, nodes, randomised
from torch import nn, tensor

inf, nan = math.inf, math.nan
attend = F.scaled_dot_product_attention
LEAST = -(2**63)
SPECIAL = tensor([nan, inf, -inf, 0.0, -0.0, 1, -1, 0.1, -2.5, 60, 1e-7, 89, -104, 1.7e9, 1e20])
INTEGERS = tensor([LEAST, LEAST + 1, -7, -1, 1, 2, 7, 2**53 + 1, 2**62 + 3, 2**63 - 1])
BYTES = tensor([0, 3, 200, 255], dtype=torch.uint8)
FLAGS = tensor([True, False, True])


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape))).to(dtype)


def pairs(values):
    """Operands in which each value meets each."""
    return values[:, None], values


def trunc_divide(a, b):
    return torch.div(a, b, rounding_mode="trunc")


def signed(x):
    """Tells the two zeros apart."""
    return 1 / x


DIVISIONS = (torch.floor_divide, trunc_divide, torch.remainder, torch.fmod)
FUNCTIONS = (
    *(torch.exp2, torch.expm1, torch.log2, torch.log10, torch.log1p, torch.tan, torch.sinh),
    *(torch.cosh, torch.atanh, torch.frac, F.elu, F.softplus, F.logsigmoid),
)
HEADS = noise(1, 2, 3, 8), noise(1, 2, 5, 8)

# Each case is a function and its operands.
EXACT = {
    **{f.__name__: (f, *pairs(SPECIAL[:-2])) for f in DIVISIONS},
    **{f"{f.__name__}_i64": (f, INTEGERS[1:, None], INTEGERS) for f in DIVISIONS},
    **{f"{f.__name__}_u8": (lambda x, f=f: f(x, 259), BYTES) for f in DIVISIONS},
    "quotient_that_rounds_up": (lambda x: x // 0.1, tensor([1.0])),
    "large_remainder": (lambda x: x % 60, tensor([1.7e9, -1e20])),
    "remainder_f16": (lambda x: x % 0.1, tensor([100, 7.3]).half()),
    "trunc_divide_f16": (trunc_divide, *pairs(noise(300, dtype=torch.float16))),
    "trunc": (lambda x: signed(x.trunc()), SPECIAL),
    "floor_of_log2": (lambda x: x.log2().floor(), 2 ** torch.arange(-30.0, 60)),
    "floor_of_log10": (lambda x: x.log10().floor(), tensor([1e1, 1e3, 1e6, 1e9])),
    "alpha_of_f16": (lambda a, b: torch.add(a, b, alpha=-1e9), tensor([0.0]), tensor([1]).half()),
    "alpha_of_u8": (lambda a, b: torch.add(a, b, alpha=3), tensor([1.0]), BYTES),
    "alpha_of_u8_to_i64": (lambda a, b: torch.sub(a, b, alpha=3), tensor([1]), BYTES),
    "alpha_of_rsub": (lambda a, b: torch.rsub(b, a, alpha=3), tensor([1]), BYTES),
    "alpha_of_bool": (lambda a: torch.add(a, a, alpha=False), FLAGS),
    "huge_alpha": (lambda a: torch.add(a, a, alpha=2**60 + 1), INTEGERS),
    "plus_zero": (lambda x: signed(x + 0), SPECIAL),
    "minus_zero": (lambda x: signed(torch.full_like(x, -0.0)), SPECIAL),
    "padded_with_minus_zero": (lambda x: signed(F.pad(x, (1, 0), value=-0.0)), SPECIAL),
    "roots": (lambda x: torch.stack([x**0.5, x**-0.5]), tensor([-inf, -0.0, 4])),
    "narrow_bound": (lambda x, y: torch.maximum(x, y), BYTES, tensor(259)),
    "real_bounds": (lambda x: F.hardtanh(x, -7.5, 2.0**62), INTEGERS),
    "equal_in_f16": (lambda x: torch.full_like(x, 0.1) == 0.1, tensor([0]).half()),
    "huge_full": (lambda x: torch.full_like(x, 2**53 + 1), INTEGERS),
    "huge_pad": (lambda x: x.masked_fill(x < 0, 2**53 + 1), INTEGERS),
    "huge_element": (lambda x: torch.isin(2**53, x), INTEGERS),
    "positions_that_wrap": (lambda x: torch.arange(4) * (2**62 + 1) > x.numel(), FLAGS),
    "positions_that_wrap_i32": (lambda x: torch.arange(4).int() * 2**30 > x.numel(), FLAGS),
    "range_of_reals": (lambda x: x * (torch.arange(-3, 90, 0.1) * 10).floor(), tensor(1.0)),
    "range_of_bools": (lambda x: x + torch.arange(False, True, True, dtype=x.dtype), tensor(1.0)),
    "spaced_integers": (lambda x: x + torch.linspace(0, 2**25 + 3, 7, dtype=x.dtype), tensor(0)),
    "cat_beside_nothing": (lambda *x: torch.cat(x), tensor([2049]), noise(1).half(), noise(0)),
    "any_of_no_axis": (lambda x: torch.stack([x.any(()), x.all(())]), BYTES),
    "integer_product": (lambda x: x.prod(), INTEGERS[1:]),
    "empty_product": (lambda x: x.prod(1), noise(2, 0)),
    "empty_softmax": (lambda x: x.log_softmax(1), noise(2, 0)),
    "empty_scatter": (lambda x, i: x.scatter(0, i, 1), noise(2, 2), INTEGERS[:0]),
    "bool_sign": (torch.sign, FLAGS),
    "bool_clamp": (lambda x: x.clamp_min(~x[:1]), FLAGS),
    "rank_0_gather": (lambda x, i: x.gather(0, i), tensor(2.5), tensor(0)),
    "rank_0_index": (lambda x, i: x.gather(0, i), SPECIAL, tensor(5)),
    "rank_0_scatter": (lambda x, i: x.scatter(0, i, 7), tensor(2.5), tensor([0])),
    "rank_0_topk": (lambda x: torch.stack(x.topk(1)), tensor(2.5)),
    "rank_0_sort": (lambda x: torch.stack(x.sort()), tensor(2.5)),
    "rank_0_unfold": (lambda x: x.unfold(0, 1, 1), tensor(2.5)),
    "one_value_twice": (lambda x, i: x.scatter(0, i, 7), noise(3), tensor([2, 0, 2])),
    "circular_cut": (lambda x: F.pad(x, (-1, 2, 2, -1), "circular"), noise(1, 1, 4, 5)),
    "fold_of_inf": (lambda x: F.fold(x, (4, 4), 2, stride=2), SPECIAL[:4].repeat(1, 4, 1)),
    "through_f64": (lambda x: x.double().float(), SPECIAL),
    "through_f64_i32": (lambda x: x.double().long(), tensor(2**24 + 1, dtype=torch.int32)),
    "constant_f64": (lambda x: x + tensor(2**24 + 1).double().long(), tensor(0)),
    "f64_arithmetic": (lambda x: x * (tensor(1e-9).double().exp() - 1), tensor([1.0])),
    "f64_into_integers": (lambda x: x.masked_fill(x < 0, tensor(2**24 + 1).double()), INTEGERS),
    "blind_row": (lambda q, k, m: attend(q, k, k, m), *HEADS, tensor([[False]] * 3)),
}

NEAR = {
    **{f.__name__: (f, SPECIAL) for f in FUNCTIONS},
    "wide_product": (lambda x: x.prod(), tensor([1e30, 1e-30, 1e30, 1e-30])),
    "wide_deviation": (lambda x: torch.stack(torch.std_mean(x)), tensor([1e20, 3, -1e9])),
    "wide_variance": (lambda x: x.var(), F.pad(tensor([1e20]), (0, 999))),
    "norm_of_one": (lambda x: torch.linalg.vector_norm(x, dim=1), SPECIAL[:, None]),
    "spaced_between_tensors": (lambda a, b: torch.linspace(a, b, 7), tensor(-2.5), tensor(9)),
    "trilinear_of_inf": (
        lambda x: F.interpolate(x, scale_factor=(2, 1.7, 0.6), mode="trilinear"),
        F.pad(noise(1, 1, 3, 4, 4).abs(), (0, 1), value=inf),
    ),
    "softmax_gradient": (
        lambda g, y: torch._softmax_backward_data(g, y, 0, torch.float32),
        tensor([-1.0, 2]),
        tensor([inf, 0.5]),
    ),
    "count_beyond_f16": (torch.div, tensor([6e4, 1e3]).half(), tensor([100_000])),
    "weight_norm": (lambda v, g: torch._weight_norm(v, g), noise(3, 4), noise(3, 1)),
    "scaled_f16": (
        lambda x: torch.addmm(x, x, x, alpha=0.01),
        torch.full((4, 4), 300, dtype=torch.float16),
    ),
    "conv3d_f16": (
        F.conv3d,
        torch.full((1, 1, 2, 1, 1), 300, dtype=torch.float16),
        tensor([300, -299]).half().reshape(1, 1, 2, 1, 1),
    ),
    "norm_with_f32_weights": (
        lambda x, w: F.layer_norm(x, [3], w, w),
        tensor([[-1, 0, 1]]).half(),
        tensor([1e5, 1, 1]),
    ),
    "causal_and_bool_mask": (
        lambda q, k, m: attend(q, k, k, m, is_causal=True),
        *HEADS,
        tensor([[True, False, True, True, True]]),
    ),
    "causal_and_added_mask": (
        lambda q, k, m: attend(q, k, k, m, is_causal=True),
        *HEADS,
        noise(3, 5),
    ),
    "hidden_rows": (
        lambda q, k, m: attend(q, k, k, m),
        *HEADS,
        tensor([[-inf], [torch.finfo(torch.float32).min], [0]]).repeat(1, 5),
    ),
}
CASES = EXACT | NEAR


@cache
def results(device):
    """One export holds all the cases, since a trace costs more than its ops do."""
    inputs = {f"{name}_{i}": x for name, case in CASES.items() for i, x in enumerate(case[1:])}

    def compute(*tensors):
        given = iter(tensors)
        return {name: f(*(next(given) for _ in own)) for name, (f, *own) in CASES.items()}

    with TemporaryDirectory() as folder:
        opsrunner.export(Function(compute), inputs, folder)
        runner = load(opsrunner.Context(device), Path(folder))
    return runner.run(inputs), compute(*inputs.values())


def check(case, device):
    found, wanted = (side[case] for side in results(device))
    relative = 0 if case in EXACT else 1e-5 if wanted.dtype == torch.float32 else 1e-3
    # A sum of values near 1 may cancel.
    absolute = 1e-6 if case.endswith(("mask", "rows")) else 0
    torch.testing.assert_close(
        found,
        wanted,
        rtol=relative,
        atol=absolute,
        equal_nan=True,
        msg=lambda own: f"{case}: {own}",
    )


@pytest.mark.parametrize("case", CASES)
def test_an_edge_gives_what_pytorch_does(case):
    check(case, "cpu")


def test_the_edges_match_on_a_gpu(gpu):
    for case in CASES:
        check(case, gpu.device)


def test_a_weight_of_a_transposed_convolution_reaches_only_its_own_pixels(cpu, tmp_path):
    def spread(x, weight):
        return F.conv_transpose2d(x, weight, stride=3)

    inputs = {"x": noise(1, 1, 3, 2), "weight": SPECIAL[:4].reshape(1, 1, 2, 2)}
    opsrunner.export(Function(spread), inputs, tmp_path)
    wanted = torch.kron(inputs["x"], F.pad(inputs["weight"], (0, 1, 0, 1)))[..., :-1, :-1]
    torch.testing.assert_close(load(cpu, tmp_path).run(inputs)["output"], wanted, equal_nan=True)


def asserting(x):
    torch._assert_async((x < 5).all(), "an id is too large")
    torch._assert_async((x > -5).all())
    return x + 1


def checking(x):
    torch._check(x.sum().item() != x.shape[0] - 1)
    torch._check_tensor_all(x != 4, lambda: "four is unlucky")
    return x + 1


@pytest.mark.parametrize("place", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("function", "faults"),
    [
        (lambda x: 7 // x + 1, {0: "the integer 7 is divided by zero"}),
        (lambda x: trunc_divide(x + 7, x), {0: "the integer 7 is divided by zero"}),
        (lambda x: (9 % x).fmod(x - 4), {0: "9 is divided by zero", 4: "1 is divided by zero"}),
        (lambda x: F.one_hot(x, 3), {5: "ids from 0 to 2: the value is 5", -1: "the value is -1"}),
        (asserting, {5: "an id is too large", -5: "an assertion is false"}),
        (checking, {0: "a check on a tensor's value", 4: "four is unlucky"}),
    ],
)
def test_data_that_pytorch_refuses_is_a_fault(function, faults, place, request, tmp_path):
    context, good = request.getfixturevalue(place), tensor([1, 2, 1])
    opsrunner.export(Function(function), {"x": good}, tmp_path, {"x": BATCH})
    runner = load(context, tmp_path)
    for bad, words in faults.items():
        with pytest.raises(RuntimeError):
            function(tensor([1, bad]))
        with pytest.raises(opsrunner.Error, match=words) as caught:
            runner.run({"x": tensor([1, bad])})
        assert caught.value.code == "data"
    assert torch.equal(runner.run({"x": good})["output"], function(good))


def test_checks_on_sizes_and_types_make_no_node(tmp_path):
    def checked(x):
        torch._check(x.shape[0] < 100)
        return x.to(torch.float16)

    opsrunner.export(Function(checked), {"x": noise(3)}, tmp_path, {"x": BATCH})
    assert "assert" not in {node["op"] for node in nodes(tmp_path)}


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x.double().long(), tensor(2**24 + 1)),
        (lambda x: (x.double() + 1e-9 - 1).float(), tensor(1.0)),
        (lambda x: x > tensor(0.1, dtype=torch.float64), tensor(0.1)),
        (lambda x: x.sum(dtype=torch.float64).float(), noise(3)),
        (lambda x: x.double(), tensor(1.0)),
    ],
)
def test_computing_in_f64_is_refused(function, x, tmp_path):
    with pytest.raises(opsrunner.Error, match="float64") as caught:
        opsrunner.export(Function(function), {"x": x}, tmp_path)
    assert caught.value.code == "unsupported"


@pytest.mark.parametrize(
    ("mode", "factor"), [("nearest", 0.7), ("linear", 0.29), ("nearest-exact", 1 / 3)]
)
def test_a_scaled_length_is_rounded_as_by_pytorch(mode, factor, cpu, tmp_path):
    def resized(x):
        y = F.interpolate(x, scale_factor=factor, mode=mode)
        return y.flatten() + y.shape[2] + math.ceil(x.shape[2] * factor)

    opsrunner.export(Function(resized), {"x": noise(1, 2, 20)}, tmp_path, {"x": {2: "length"}})
    runner = load(cpu, tmp_path)
    for length in range(10, 201):
        x = noise(1, 2, length)
        torch.testing.assert_close(runner.run({"x": x})["output"], resized(x))


def test_a_length_over_a_float_is_rounded_as_by_python(cpu, tmp_path):
    def counted(x):
        return torch.arange(0, x.shape[0], 0.7), torch.ones(math.floor(x.shape[0] / 1.1))

    opsrunner.export(Function(counted), {"x": noise(20)}, tmp_path, {"x": BATCH})
    runner = load(cpu, tmp_path)
    for x in map(noise, range(5, 100)):
        torch.testing.assert_close([*runner.run({"x": x}).values()], [*counted(x)])


def test_reals_from_sizes_are_rounded_once(cpu, tmp_path):
    def reals(x):
        length = x.shape[0]
        below = torch.arange(length) < length * 0.7
        return below, torch.arange(0, length, 0.25), torch.linspace(0, length, 5)

    opsrunner.export(Function(reals), {"x": noise(3)}, tmp_path, {"x": BATCH})
    runner = load(cpu, tmp_path)
    for x in map(noise, range(2, 200, 4)):
        torch.testing.assert_close([*runner.run({"x": x}).values()], [*reals(x)], rtol=0, atol=0)


def test_pooling_that_rounds_up_serves_every_size(cpu, tmp_path):
    def pooled(x):
        return (
            F.avg_pool2d(x, (4, 3), 3, (2, 1), ceil_mode=True, count_include_pad=False),
            F.max_pool2d(x, 2, 3, 1, ceil_mode=True),
            F.avg_pool1d(x[0], 2, 2, 1, ceil_mode=True),
        )

    dynamic = {"x": {2: "height", 3: "width"}}
    opsrunner.export(Function(pooled), {"x": noise(1, 2, 12, 10)}, tmp_path, dynamic)
    runner = load(cpu, tmp_path)
    for x in (noise(1, 2, height, width) for height in range(11, 15) for width in range(9, 13)):
        torch.testing.assert_close([*runner.run({"x": x}).values()], [*pooled(x)])


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_an_encoder_gives_for_padding_what_it_does_in_inference(cpu, tmp_path):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    module = randomised(nn.TransformerEncoder(layer, 2, nn.LayerNorm(8)))
    on_the_right, inside = torch.arange(4) >= tensor([[4], [2]]), tensor([[0, 1, 0, 1]] * 2) > 0
    inputs = {"src": noise(2, 4, 8), "src_key_padding_mask": on_the_right}
    opsrunner.export(module, inputs, tmp_path, dict.fromkeys(inputs, {0: "batch", 1: "tokens"}))
    for padding in (on_the_right, inside):
        inputs["src_key_padding_mask"] = padding
        with torch.no_grad():
            torch.testing.assert_close(load(cpu, tmp_path).run(inputs)["output"], module(**inputs))
