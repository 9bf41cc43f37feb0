"""Each family of ops, exported with dynamic sizes and run at others.

A family is one export, since a trace costs more than its ops do.
"""

import math
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import opsrunner
import pytest
import torch
import torch.nn.functional as F
from exporting import TEXT, Function, load

WEIGHTS = torch.randn(4096, generator=torch.Generator().manual_seed(0))
attend = F.scaled_dot_product_attention


def weight(*shape):
    return WEIGHTS[: math.prod(shape)].reshape(shape)


def written(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def added_through_a_view(x):
    x = x.clone()
    x.transpose(0, 1)[:, :, 1:4].add_(2)
    return x


def positions(x):
    return torch.arange(x.shape[1])


def heads(x, count=2):
    return x.unflatten(2, (count, -1)).transpose(1, 2)


def image(x):
    """[batch, 2, tokens + 5, 4]"""
    return heads(F.pad(x, (0, 0, 2, 3), value=0.5))


def causal(x):
    return positions(x) <= positions(x)[:, None]


def repeated(x):
    return x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)


# x is f32 [batch, tokens, 8], and n is i64 [batch, tokens] from -7 to 7.
UNARY = (
    *(torch.abs, torch.neg, torch.sign, torch.floor, torch.ceil, torch.round, torch.trunc),
    *(torch.exp, torch.exp2, torch.expm1, torch.sin, torch.cos, torch.tanh, torch.sinh, torch.cosh),
    *(torch.erf, torch.reciprocal, torch.square, torch.frac, torch.sigmoid, F.relu, F.relu6),
    *(F.gelu, F.silu, F.mish, F.softplus, F.elu, F.selu, F.celu, F.leaky_relu, F.hardswish),
    *(F.hardsigmoid, F.hardtanh, F.logsigmoid, F.softsign, F.glu),
)
POSITIVE = (torch.log, torch.log2, torch.log10, torch.log1p, torch.sqrt, torch.rsqrt)
BINARY = (
    *(torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.minimum, torch.eq, torch.ne),
    *(torch.lt, torch.le, torch.gt, torch.ge, torch.logical_and, torch.logical_or),
    torch.logical_xor,
)

FAMILIES = {
    "unary": {
        **{f.__name__: lambda x, n, f=f: f(3 * x) for f in UNARY},
        **{f.__name__: lambda x, n, f=f: f(x.abs() + 0.1) for f in POSITIVE},
        "tan": lambda x, n: x.tanh().tan(),
        "atanh": lambda x, n: (x / 8).atanh(),
        "small_log1p": lambda x, n: (x * 1e-9).log1p() * 1e9,
        "small_expm1": lambda x, n: (x * 1e-9).expm1() * 1e9,
        "gelu_tanh": lambda x, n: F.gelu(x, approximate="tanh"),
        "prelu": lambda x, n: F.prelu(x, weight(1)),
        "isnan": lambda x, n: x.log().isnan(),
        "isinf": lambda x, n: (1 / n).isinf(),
        "nan_to_num": lambda x, n: x.log().nan_to_num(2.0),
        "of_integers": lambda x, n: n.sin() + n.floor() + n.abs(),
    },
    "binary": {
        **{f.__name__: lambda x, n, f=f: f(x.round(), n[..., None]) for f in BINARY},
        "alpha": lambda x, n: torch.add(x, x[:, :1], alpha=3) + torch.sub(x, 2, alpha=0.5),
        "rsub": lambda x, n: 1 - n,
        "pow": lambda x, n: x**3 + 2**x + x.abs() ** x + (n**2)[..., None],
        "clamp": lambda x, n: x.clamp(-1, 0.5) + x.clamp(min=0) + x.clamp(max=x[:, :1]),
        "where": lambda x, n: torch.where(x > 0, x, 2) + torch.where(n > 0, 1, 2.5)[..., None],
        "masked_fill": lambda x, n: x.masked_fill(x > 1, -math.inf),
        "bitwise": lambda x, n: (~(n > 0) & (n > -3) | (n == 5)) ^ (n < 0),
        "and_of_integers": lambda x, n: torch.stack([n & (n > -5), (n < 5) & n]),
        "lerp": lambda x, n: torch.lerp(x, x.flip(2), 0.3),
        "casts": lambda x, n: (x * 9).to(torch.int32) + x.half().float() + n.bool()[..., None],
        "promotion": lambda x, n: x.half() + torch.ones_like(x),
        "weak_scalar": lambda x, n: x.half() * x.max(),
        "bool_sum": lambda x, n: (n > 0) + 1,
        "floor_divide": lambda x, n: torch.stack([n // 3, n // -2, 100 // (2 * n + 1)]),
        "trunc_divide": lambda x, n: torch.div(n, -3, rounding_mode="trunc"),
        "remainders": lambda x, n: torch.stack([n % 3, n % -3, n.fmod(3), n.fmod(-3)]),
        "huge_divide": lambda x, n: torch.stack([(n * 2**59 + 5) // 7, (n * 2**59 + 5) % 1000003]),
        "real_remainders": lambda x, n: x % 0.75 + x.fmod(-0.75) + x // 0.75,
        "least_integer": lambda x, n: n.masked_fill(n > 0, -(2**63)),
    },
    "sizes": {
        "as_operands": lambda x, n: x * x.shape[0] / x.shape[1] + x.shape[1] ** -0.5,
        "arange": lambda x, n: torch.arange(3, 3 * x.shape[1] + 4, 2),
        "falling": lambda x, n: torch.arange(x.shape[1], 0, -1),
        "whole_step": lambda x, n: torch.arange(x.shape[1], -2, -1.0, dtype=torch.int64),
        "real_arange": lambda x, n: torch.arange(0.5, 2, 0.25) + x[..., :6],
        "linspace": lambda x, n: torch.linspace(-1, 1, 8) * x,
        "full": lambda x, n: torch.full((x.shape[0], 2), x.shape[1]),
        "like": lambda x, n: torch.zeros_like(x) + x.new_full((8,), 2) * torch.ones(8),
        "eye": lambda x, n: torch.eye(x.shape[1]),
        "triangles": lambda x, n: x.tril(1) + x.triu(-1),
        "distances": lambda x, n: positions(x) - 2 * positions(x)[:, None] + x.shape[0],
        "comparisons": lambda x, n: torch.stack([positions(x) > k for k in (-1, 0, 2)]),
        "below_the_size": lambda x, n: torch.stack([positions(x) < x.shape[1] - k for k in (0, 1)]),
        "joined": lambda x, n: torch.cat([positions(x)[:1] - 1, positions(x)]),
        "joined_with_a_gap": lambda x, n: torch.cat([positions(x)[:1] - 2, positions(x)]),
        "counted": lambda x, n: torch.ones_like(n).cumsum(1) - 1,
        "folded": lambda x, n: x + weight(8).double().atan().float(),
    },
    "views": {
        "reshape": lambda x, n: x.transpose(0, 1).reshape(-1, 4),
        "permute": lambda x, n: x.permute(2, 0, 1).permute(2, 0, 1).contiguous(),
        "t": lambda x, n: n.t(),
        "squeeze": lambda x, n: x[:, None, :, :1].squeeze((1, 3)).unsqueeze(-1),
        "expand": lambda x, n: n[:, None].expand(3, -1, 2, -1).transpose(0, 3)[..., 1:] + 1,
        "slices": lambda x, n: x[:, 1:, -5:100:2],
        "stepped": lambda x, n: x[:, ::2],
        "select": lambda x, n: x[-1, :, 3] + x[0, -1, -2],
        "split": lambda x, n: torch.cat(x.split(3, -1)[::-1] + x.chunk(2, -1), -1),
        "unbind": lambda x, n: torch.stack(x.unbind(2)[::3], 1),
        "cat": lambda x, n: torch.cat([torch.tensor([]), x, x[:, :1], n[..., None] * x], 1),
        "repeat": lambda x, n: x[:, None].repeat(2, 1, 3, 2, 1),
        "repeat_interleave": lambda x, n: x.repeat_interleave(2, 1),
        "flip": lambda x, n: x.flip(1, 2),
        "roll": lambda x, n: x.roll((1, -11), (1, 2)) + x.roll(3),
        "unfold": lambda x, n: image(x).unfold(2, 3, 2),
        "diagonal": lambda x, n: (x.mT @ x).diagonal(-2, 1, 2) + (x.mT @ x).diagonal(2, 2, 1),
        "write_slice": lambda x, n: written(x, (..., slice(2, 5)), 7),
        "write_stepped": lambda x, n: written(x, (..., slice(1, None, 2)), x[..., ::2]),
        "write_row": lambda x, n: written(x, (slice(None), -1), x[:, 0]),
        "write_through_a_view": lambda x, n: added_through_a_view(x),
    },
    "indexing": {
        "embedding": lambda x, n: F.embedding(n + 7, weight(15, 4)),
        "positions": lambda x, n: F.embedding(positions(x)[None] + 2, weight(40, 4)),
        "one_row": lambda x, n: F.embedding(torch.ones_like(n), weight(3, 4)),
        "gather": lambda x, n: x.gather(2, n.abs()[..., None]),
        "index_select": lambda x, n: x.index_select(2, n.abs().flatten()),
        "negative": lambda x, n: x[..., n],
        "list": lambda x, n: x[:, :, [0, -1, 3]],
        "last_tokens": lambda x, n: x[torch.arange(x.shape[0]), n.argmax(1)],
        "ranges": lambda x, n: x[torch.arange(x.shape[0])[:, None], positions(x)],
        "crossed_ranges": lambda x, n: x[torch.arange(x.shape[0]), positions(x)[:, None]],
        "one_range_twice": lambda x, n: (x @ x.mT)[:, positions(x), positions(x)],
        "apart": lambda x, n: image(x)[:, n % 2, :, n % 4 - 2],
        "scatter": lambda x, n: x.scatter(2, n.abs()[..., None], -x).scatter(
            1, n[:1, :1, None] * 0, 3
        ),
        "put": lambda x, n: written(x, (..., torch.tensor([5, -1, 0])), x[..., :3]),
        "put_two": lambda x, n: written(x, (torch.arange(x.shape[0]), slice(None), n[:, 0]), 9),
        "put_mask": lambda x, n: written(x, n > 0, 1.5),
        "one_hot": lambda x, n: F.one_hot(n + 7, 15),
    },
    "reductions": {
        **{
            f.__name__: lambda x, n, f=f: f(x, (1, 2)) + f(x, -1, keepdim=True).sum((1, 2)) + f(x)
            for f in (torch.sum, torch.mean, torch.amax, torch.amin, torch.var, torch.std)
        },
        "count": lambda x, n: (n > 0).sum(1),
        "prod": lambda x, n: x[..., :7].prod(2) + x[0, 0].prod(),
        "sum_as": lambda x, n: n.sum(0, dtype=torch.float32),
        "var_mean": lambda x, n: torch.stack(torch.var_mean(x, 1, correction=0)),
        "extremes": lambda x, n: torch.stack([*x.max(1), *x.min(1)]) + x.max() - x.min(),
        "arg": lambda x, n: x.argmax(2) + x.argmin(2) + x.argmax() + x.argmin(),
        "any_all": lambda x, n: torch.stack([(x > 1).any(2), (x > -1).all(2), n.any() & (n > 0)]),
        "cumsum": lambda x, n: x.cumsum(1) + (n > 0).cumsum(1)[..., None],
        "sort": lambda x, n: torch.stack([*x.sort(1, descending=True), x.argsort()]),
        "topk": lambda x, n: torch.stack([*x.topk(3), *x.topk(3, largest=False)]),
        "norms": lambda x, n: torch.stack([x.norm(p, 2) for p in (0, 1, 2, 3, math.inf)]),
        "normalize": lambda x, n: F.normalize(x, dim=-1),
        "softmax": lambda x, n: x.softmax(1) + x.half().softmax(2, torch.float32),
        "log_softmax": lambda x, n: (100 * x).log_softmax(2),
        "logsumexp": lambda x, n: x.logsumexp(1),
    },
    "layers": {
        "linear": lambda x, n: F.linear(x, weight(5, 8), weight(5)),
        "linear_of_a_vector": lambda x, n: F.linear(x, weight(8)),
        "matmul": lambda x, n: x @ weight(8, 3) + (x @ weight(8))[..., None],
        "bmm": lambda x, n: torch.baddbmm(n[..., None].float(), x, x.mT, beta=2, alpha=0.5),
        "addmm": lambda x, n: torch.addmm(x[0], x[0], weight(8, 8), beta=2, alpha=0.5),
        "einsum": lambda x, n: torch.einsum("bhqd,bhkd->bqk", heads(x), heads(x)),
        "layer_norm": lambda x, n: F.layer_norm(x, [8], weight(8), -weight(8), 0.1),
        "two_axes": lambda x, n: F.layer_norm(x.unflatten(2, (2, 4)), [2, 4]),
        "rms_norm": lambda x, n: F.rms_norm(x, [8], weight(8)),
        "group_norm": lambda x, n: F.group_norm(x.mT, 2, weight(8), -weight(8)),
        "batch_norm": lambda x, n: F.batch_norm(x.mT, weight(8), weight(8).exp(), -weight(8)),
        "instance_norm": lambda x, n: F.instance_norm(image(x), weight=weight(2), bias=weight(2)),
        "dropout": lambda x, n: F.dropout(x, 0.5, training=False),
    },
    "attention": {
        "plain": lambda x, n: attend(heads(x), heads(-x), heads(x.sin()), scale=0.3),
        "three_axes": lambda x, n: attend(x, x, x[..., :3], attn_mask=(n > -4)[:, None]),
        "two_axes": lambda x, n: attend(x[0], x[-1], x[0]),
        "five_axes": lambda x, n: attend(
            *[torch.stack([heads(x), heads(-x)])] * 3, x[:, None, None, :, 0]
        ),
        "shared_keys": lambda x, n: attend(heads(x), heads(x[:1]), heads(x[:1])),
        "causal": lambda x, n: attend(heads(x), heads(x), heads(x), is_causal=True),
        "causal_top_left": lambda x, n: attend(heads(x), image(x), image(x), is_causal=True),
        "causal_mask": lambda x, n: attend(*[heads(x)] * 3, causal(x) & (n > -4)[:, None, None]),
        "reversed_mask": lambda x, n: attend(*[heads(x)] * 3, causal(x).t()),
        "strict_mask": lambda x, n: attend(*[heads(x)] * 3, ~causal(x).t()),
        "additive_mask": lambda x, n: attend(*[heads(x)] * 3, x[:, None, None, :, 0]),
        "grouped": lambda x, n: attend(heads(x, 4), *[heads(x[..., :4])] * 2, enable_gqa=True),
        "repeated": lambda x, n: attend(heads(x, 4), *[repeated(heads(x[..., :4]))] * 2),
    },
    "vision": {
        "conv1d": lambda x, n: F.conv1d(x.mT, weight(4, 4, 3), weight(4), 2, 2, groups=2),
        "conv2d": lambda x, n: F.conv2d(image(x), weight(4, 2, 3, 2), None, (2, 1), 1, (1, 2)),
        "conv_same": lambda x, n: F.conv2d(image(x), weight(2, 1, 5, 3), padding="same", groups=2),
        "conv3d": lambda x, n: F.conv3d(image(x)[:, None], weight(3, 1, 2, 3, 2), weight(3), 2, 1),
        "transposed1d": lambda x, n: F.conv_transpose1d(x.mT, weight(8, 2, 3), weight(2), 2, 1, 1),
        "transposed2d": lambda x, n: F.conv_transpose2d(image(x), weight(2, 3, 3, 3), None, 2, 1),
        "max_pool1d": lambda x, n: F.max_pool1d(x, 3, 2, 1),
        "max_pool2d": lambda x, n: F.max_pool2d(image(x), 3, 2, 1),
        "ceil_mode": lambda x, n: F.max_pool2d(
            heads(x).mT[..., :1].repeat(1, 1, 1, 6), 3, 2, ceil_mode=True
        ),
        "avg_pool1d": lambda x, n: F.avg_pool1d(x, 2),
        "avg_pool2d": lambda x, n: F.avg_pool2d(image(x), 3, 1, 1, count_include_pad=False),
        "adaptive_avg": lambda x, n: F.adaptive_avg_pool2d(image(x), (3, 1)),
        "adaptive_avg1d": lambda x, n: F.adaptive_avg_pool1d(x.mT, 1),
        "adaptive_max": lambda x, n: F.adaptive_max_pool2d(image(x), (2, 3)),
        **{
            mode: lambda x, n, mode=mode: F.interpolate(image(x), (7, 9), mode=mode)
            for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
        },
        "factor": lambda x, n: F.interpolate(image(x), scale_factor=1.5, mode="bilinear"),
        "corners": lambda x, n: F.interpolate(x, scale_factor=2, mode="linear", align_corners=True),
        **{
            mode: lambda x, n, mode=mode: F.pad(image(x), (1, 2, 2, 0), mode)
            for mode in ("constant", "reflect", "replicate", "circular")
        },
        "pad_to_a_multiple": lambda x, n: F.pad(n, (0, -n.shape[1] % 4), value=-1),
        "pixel_shuffle": lambda x, n: F.pixel_shuffle(x.mT[..., None], 2),
        "col2im": lambda x, n: F.fold(F.unfold(image(x), 3, 1, 1), image(x).shape[2:], 3, 1, 1),
        "col2im_strided": lambda x, n: F.fold(
            x[:, :1] * weight(12, 8), (8, 7), (3, 2), (1, 2), (1, 0), (2, 3)
        ),
        "im2col": lambda x, n: F.unfold(image(x), 3, padding=1),
    },
}


def inputs(batch, tokens):
    generator = torch.Generator().manual_seed(tokens)
    return {
        "x": torch.randn(batch, tokens, 8, generator=generator),
        "n": torch.randint(-7, 8, (batch, tokens), generator=generator),
    }


@cache
def results(family, device="cpu"):
    """The export's outputs and PyTorch's, at each of some shapes."""
    module = Function(lambda x, n: {name: f(x, n) for name, f in FAMILIES[family].items()})
    with TemporaryDirectory() as folder:
        opsrunner.export(module, inputs(2, 6), folder, dynamic={"x": TEXT, "n": TEXT})
        runner = load(opsrunner.Context(device), Path(folder))
    given = [inputs(3, 11), inputs(4, 4), inputs(1, 1)]
    return [(runner.run(own), module(*own.values())) for own in given]


@pytest.mark.parametrize(("family", "case"), [(f, case) for f in FAMILIES for case in FAMILIES[f]])
def test_an_op_gives_what_pytorch_does(family, case):
    for found, wanted in results(family):
        torch.testing.assert_close(found[case], wanted[case], equal_nan=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_matches_on_a_gpu(family, gpu):
    for found, wanted in results(family, gpu.device):
        assert list(found) == list(wanted)
        for dtype in {x.dtype for x in wanted.values()}:
            most = {torch.float32: 1e-4, torch.float16: 1e-3}.get(dtype, 0)
            cases = [case for case in wanted if wanted[case].dtype == dtype]
            sides = [{case: side[case] for case in cases} for side in (found, wanted)]
            torch.testing.assert_close(*sides, rtol=most, atol=most, equal_nan=True)
