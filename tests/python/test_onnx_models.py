"""ONNX models against ONNX Runtime, each at several sizes."""

import numpy as np
import onnx
import onnxruntime
import opsrunner
import pytest
import torch
import transformers

RANDOM = np.random.default_rng(0)
IMAGES = [(2, 4, 9, 12), (1, 4, 16, 7), (1, 4, 5, 5)]
RESIZE = "y = Resize<mode = {}, coordinate_transformation_mode = {}>"
SCALED = """
    size = Shape<start = 2>(x)  wide = Cast<to = 1>(size)  factor = Constant<value_float = 1.5>()
    grown = Mul(wide, factor)  whole = Floor(grown)  new = Cast<to = 7>(whole)
    kept = Shape<end = 2>(x)  sizes = Concat<axis = 0>(kept, new)
"""
WEIGHT = "w = Constant<value = float[4, 1, 2, 3] {{{}}}>()".format(
    ", ".join(f"{value:.2f}" for value in RANDOM.standard_normal(24))
)
BIAS = "b = Constant<value_floats = [1.0, 2.0, 3.0, 4.0]>()"
LAST = "order = Transpose<perm = [0, 2, 3, 1]>(x)"
# Each is the body of a graph from the images x to y.
BODIES = {
    "same conv": f"""{WEIGHT} {BIAS}
        y = Conv<auto_pad = "SAME_LOWER", strides = [2, 3], group = 4>(x, w, b)""",
    "uneven transposed conv": f"""{WEIGHT} {BIAS}
        y = ConvTranspose<strides = [2, 2], pads = [1, 0, 0, 2], output_padding = [1,
            0], group = 4>(x, w, b)""",
    "same max pool": """
        y = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [3, 2], strides = [2, 2]>(x)""",
    **{
        f"uneven {op} {counts}": f"""y = {op}<kernel_shape = [3, 3], strides = [2, 3],
            ceil_mode = 1, pads = [0, 2, 1, 0] {counts}>(x)"""
        for op, counts in [
            ("MaxPool", ""),
            ("AveragePool", ""),
            ("AveragePool", ", count_include_pad = 1"),
        ]
    },
    **{
        f"{mode} {coordinates}": SCALED
        + RESIZE.format(f'"{mode}"', f'"{coordinates}"')
        + "(x, , , sizes)"
        for mode in ("nearest", "linear", "cubic")
        for coordinates in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    },
    "many same layers": WEIGHT
    + " h0 = Identity(x)"
    + "".join(
        f' h{i + 1} = Conv<auto_pad = "SAME_UPPER", strides = [2, 2], group = 4>(h{i}, w)'
        for i in range(8)
    )
    + " y = Identity(h8)",
    "a length from floats": """
        size = Shape(x)  real = Cast<to = 1>(size)  two = Constant<value_float = 2.0>()
        half = Div(real, two)  quarter = Div(half, two)  more = Add(quarter, half)
        least = Max(more, two)
        whole = Cast<to = 7>(least)  y = ConstantOfShape<value = float[1] {1}>(whole)""",
    "backward slice": """
        starts = Constant<value_ints = [-2, 100]>()
        ends = Constant<value_ints = [-9223372036854775807, 3]>()
        axes = Constant<value_ints = [2, -1]>()  steps = Constant<value_ints = [-2, -1]>()
        y = Slice(x, starts, ends, axes, steps)""",
    "slice beyond the end": """
        starts = Constant<value_ints = [6, -8]>()  ends = Constant<value_ints = [14, -1]>()
        axes = Constant<value_ints = [2, 3]>()  y = Slice(x, starts, ends, axes)""",
    "padding to a multiple": """
        size = Shape(x)  four = Constant<value_int = 4>()  rest = Mod(size, four)
        lack = Sub(four, rest)
        after = Mod(lack, four)  none = Sub(size, size)  pads = Concat<axis = 0>(none, after)
        y = Pad(x, pads)""",
    "negative quotients": """
        size = Shape(x)  ten = Constant<value_int = 10>()  less = Sub(size, ten)
        three = Constant<value_int = 3>()
        quotient = Div(less, three)  rest = Mod<fmod = 1>(less, three)  small = Less(less, rest)
        picked = Where(small, quotient, rest)  y = Cast<to = 1>(picked)""",
    "a size as a scale": """
        size = Shape<start = -1>(x)  real = Cast<to = 1>(size)  root = Sqrt(real)
        y = Div(x, root)""",
    "negative indices": """
        index = Constant<value = int64[2, 2] {-1, 0, 2, -3}>()  y = Gather<axis = 2>(x, index)""",
    **{
        equation: f'y = Einsum<equation = "{equation}">(x{", x" * equation.count(",")})'
        for equation in (
            "bchw->wb",
            "bcij,bckj->bcik",
            "...ij,...kj",
            "abcd,aecd,afgh->febg",
            "bchw,bchw->",
        )
    },
    "fused matmul": "y = com.microsoft.FusedMatMul<transB = 1, alpha = 0.5>(x, x)",
    "fast gelu": f"{BIAS} {LAST} y = com.microsoft.FastGelu(order, b)",
    "bias gelu": f"{BIAS} {LAST} y = com.microsoft.BiasGelu(order, b)",
    "quick gelu": "y = com.microsoft.QuickGelu(x)",
    **{
        op: f"""{BIAS} {LAST} shape = Constant<value_ints = [0, -1, 4]>()
        rows = Reshape(order, shape)
            skip = Neg(rows)  twice = Mul(rows, rows)
            y = com.microsoft.{op}(twice, skip, {terms})"""
        for op, terms in [
            ("SkipLayerNormalization", "b, b, b"),
            ("SkipSimplifiedLayerNormalization", "b, b"),
        ]
    },
}


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual.astype(np.float32) - expected) / max(
        np.linalg.norm(expected), 1e-30
    )


def expect_agreement(context, path, samples, dtype=None, tolerance=1e-5):
    """Returns the kernels of the last plan."""
    session = onnxruntime.InferenceSession(path)
    runner = opsrunner.OpsRunner(context, opsrunner.load_onnx(context, path, dtype))
    for sample in samples:
        inputs = {name: torch.from_numpy(x).to(context.device) for name, x in sample.items()}
        results = runner.run(inputs)
        for port, expected in zip(session.get_outputs(), session.run(None, sample), strict=True):
            assert relative_error(results[port.name].cpu().numpy(), expected) <= tolerance
    return runner.setup(inputs).kernels


@pytest.fixture(params=["cpu", "gpu"])
def context(request):
    return request.getfixturevalue(request.param)


def save_body(path, body, opset=19):
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : {opset}, "com.microsoft" : 1]>
        model (float[batch, 4, height, width] x) => (float[] y) {{ {body} }}""")
    onnx.save(model, path)
    return path


def images():
    return [{"x": RANDOM.standard_normal(shape, dtype=np.float32)} for shape in IMAGES]


@pytest.mark.parametrize("name", BODIES)
def test_ops_at_dynamic_sizes(context, tmp_path, name):
    expect_agreement(context, save_body(tmp_path / "m.onnx", BODIES[name]), images())


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "y = Softmax<axis = 1>(x)"),
        (11, "y = LogSoftmax<axis = 2>(x)"),
        (
            11,
            "u = Unsqueeze<axes = [0, -1]>(x)  s = Squeeze<axes = [0]>(u)"
            "  y = ReduceSum<axes = [1]>(s)",
        ),
        (10, "s = Constant<value = float[4] {1, 1, 0.5, 0.75}>()  y = Resize(x, s)"),
        (9, 's = Constant<value = float[4] {1, 1, 2, 3}>()  y = Upsample<mode = "linear">(x, s)'),
        (9, "s = Slice<starts = [1], ends = [3], axes = [1]>(x)  y = Clip<min = -0.5>(s)"),
        (7, "y = Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 2.0>(x)"),
    ],
)
def test_older_opsets(context, tmp_path, opset, body):
    expect_agreement(context, save_body(tmp_path / "m.onnx", body, opset), images())


@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
def test_nearest_pixels_at_ties(context, tmp_path, coordinates, rounding):
    body = f"""sizes = Constant<value_ints = [1, 4, 2, 19]>()
        y = Resize<coordinate_transformation_mode = "{coordinates}",
            nearest_mode = "{rounding}">(x, , , sizes)"""
    samples = [
        {"x": RANDOM.standard_normal((1, 4, n // 2, n), dtype=np.float32)} for n in range(2, 30)
    ]
    expect_agreement(context, save_body(tmp_path / "m.onnx", body), samples)


def sentences():
    return [
        {
            "input_ids": RANDOM.integers(0, 99, (batch, tokens)),
            "attention_mask": (np.arange(tokens) < tokens - np.arange(batch)[:, None]).astype(
                np.int64
            ),
            "token_type_ids": np.zeros((batch, tokens), np.int64),
        }
        for batch, tokens in [(2, 9), (1, 1), (3, 20)]
    ]


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-5), ("f16", 4e-3)])
def test_a_real_encoder(context, checkpoint, dtype, tolerance):
    path = checkpoint("all-MiniLM-L6-v2", "onnx/model.onnx") / "onnx/model.onnx"
    kernels = expect_agreement(context, path, sentences(), dtype, tolerance)

    def whole(first, last):
        """The kernels that run both steps. On a GPU they may run their neighbours too."""
        return [
            own
            for own in kernels
            if all(any(name.endswith(step) for name in own.fused) for step in (first, last))
        ]

    norms = whole("LayerNorm/ReduceMean", "LayerNorm/Div")
    assert len(norms) == 13
    assert {own.op for own in norms} <= {"layer_norm", "add_layer_norm", "row_region"}
    assert len(whole("act_fn/Div", "act_fn/Mul_1")) == 6
    if dtype is not None:
        assert [own.op for own in kernels].count("attention") == 6


@pytest.mark.filterwarnings("ignore")
def test_a_decoder_that_pytorch_has_written(context, tmp_path):
    class Logits(transformers.LlamaForCausalLM):
        def forward(self, ids, mask):
            return super().forward(ids, mask, use_cache=False).logits

    config = transformers.LlamaConfig(
        vocab_size=99,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    names = ["input_ids", "attention_mask"]
    samples = [{name: sample[name] for name in names} for sample in sentences()]
    torch.onnx.export(
        Logits(config).eval(),
        tuple(map(torch.from_numpy, samples[0].values())),
        tmp_path / "m.onnx",
        input_names=names,
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in names},
        dynamo=False,
    )
    kernels = expect_agreement(context, tmp_path / "m.onnx", samples)
    assert sum("rms_norm" in own.op for own in kernels) == 5
