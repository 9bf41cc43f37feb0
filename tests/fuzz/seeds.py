"""Writes graphs of one node into a folder: each sound, and with each number made extreme in turn.

Chance seldom spells an op's operands rightly, or a number at the edge of its type.
"""

import json
import re
import sys
from pathlib import Path

EXTREMES = [0, -1, 7, 2**31, 2**32 + 1, 2**62, 2**63 - 1, -(2**63)]
IMAGE = "f32 2 4 5 6"
ROWS = "f32 4 6"
PAGES = "f32 3 2 2 4"
WINDOW = {"kernel_size": [2, 2], "stride": [2, 1], "padding": [1, 0], "ceil_mode": True}
FILTER = {"stride": [2], "padding": [1], "dilation": [2], "groups": 2}

# An op, its operands, its parameters, and its number of outputs if not one. States start with "!".
NODES = [
    ("conv1d", ["f32 2 4 9", "f32 2 2 3"], FILTER),
    ("conv2d", [IMAGE, "f32 2 2 3 2", "f32 2"], FILTER),
    ("conv_transpose2d", [IMAGE, "f32 4 1 3 2"], FILTER | {"output_padding": [1]}),
    ("max_pool2d", [IMAGE], WINDOW | {"dilation": [2]}),
    ("avg_pool2d", [IMAGE], WINDOW | {"divisor_override": 3}),
    ("adaptive_avg_pool2d", [IMAGE], {"output_size": [2, 3]}),
    ("adaptive_max_pool2d", [IMAGE], {"output_size": [2, 3]}),
    ("interpolate", [IMAGE], {"size": [3, 9], "mode": "bilinear", "align_corners": True}),
    ("interpolate", [IMAGE], {"scale_factor": 2}),
    ("pad", [IMAGE], {"pad": [1, 2, -1, 3], "value": 1}),
    ("pad", [IMAGE], {"pad": [1, 2, -1, 3], "mode": "reflect"}),
    ("pad", [IMAGE], {"pad": [1, 2, -1, 3], "mode": "replicate"}),
    ("group_norm", [IMAGE], {"num_groups": 2}),
    ("layer_norm", [ROWS], {"normalized_shape": [6]}),
    ("linear", [ROWS, "f32 3 6", "f32 3"], {}),
    ("matmul", [IMAGE, "f32 1 6 2"], {}),
    ("embedding", ["i64 3", ROWS], {}),
    ("rope", [IMAGE], {"rope_type": "llama3", "original_max_position_embeddings": 8, "theta": 9}),
    ("attention", [IMAGE, "f32 2 2 8 6", "f32 2 2 8 6"], {"is_causal": True, "sliding_window": 2}),
    ("kv_cache_write", ["!" + IMAGE, "!" + IMAGE, "f32 2 4 1 6", "f32 2 4 1 6", "i64 2 1"], {}, 2),
    ("paged_kv_write", ["!" + PAGES, "!" + PAGES, "f32 3 2 4", "f32 3 2 4", "i32 3"], {}, 2),
    (
        "paged_attention",
        ["f32 5 4 4", PAGES, PAGES, "i32 2 3", "i32 2", "i32 3"],
        {"is_causal": True, "sliding_window": 2},
    ),
    ("ragged_attention", ["f32 5 4 4", "f32 5 2 4", "f32 5 2 4", "i32 3"], {}),
    ("sample", [ROWS, "i64 4", "i64 4", "f32 4", "i32 4", "f32 4"], {}),
    ("mask_lengths", ["i64 2 5"], {}),
    ("quantize", ["f32 2 8"], {"format": "int4", "group_size": 4}, 3),
    ("narrow", [ROWS], {"dim": 1, "start": 1, "length": 2}),
    ("slice", [ROWS], {"dim": 1, "start": 1, "end": 5, "step": 2}),
    ("select", [ROWS], {"dim": 1, "index": 2}),
    ("split", [ROWS], {"dim": 1, "sizes": [2, 4]}, 2),
    ("permute", [ROWS], {"dims": [1, 0]}),
    ("unsqueeze", [ROWS], {"dim": 1}),
    ("reshape", [ROWS], {"shape": [2, -1, 3]}),
    ("expand", ["f32 1 6"], {"size": [2, 3, 6]}),
    ("concat", [ROWS, "f32 4 2"], {"dim": 1}),
    ("gather", [ROWS, "i64 4 2"], {"dim": 1}),
    ("scatter", [ROWS, "i64 4 2", ROWS], {"dim": 1}),
    ("index_select", [ROWS, "i32 3"], {"dim": 1}),
    ("where", ["bool 4 1", ROWS, "f32 6"], {}),
    ("mean", [IMAGE], {"dim": [0, 2]}),
    ("amax", [IMAGE], {"dim": [1]}),
    ("argmax", [ROWS], {"dim": 1}),
    ("softmax", [ROWS], {"dim": 0}),
    ("cumsum", ["i64 4 6"], {"dim": 0}),
    ("topk", [ROWS], {"k": 2, "dim": 1}, 2),
    ("sort", [ROWS], {"dim": 0}, 2),
    ("arange", [], {"start": 1, "end": 9, "step": 2}),
    ("full", [], {"size": [2, 3], "fill_value": 1, "dtype": "i32"}),
]


def graph(op, operands, params, outputs=1):
    ports = {"inputs": [], "states": []}
    names = [f"x{index}" for index in range(len(operands))]
    for name, operand in zip(names, operands, strict=True):
        dtype, *shape = operand.lstrip("!").split()
        port = {"name": name, "dtype": dtype, "shape": [int(size) for size in shape]}
        ports["states" if operand.startswith("!") else "inputs"].append(port)
    results = [f"y{index}" for index in range(outputs)]
    node = {"op": op, "params": params, "inputs": names, "outputs": results}
    return json.dumps({"format": 1, **ports, "nodes": [node], "outputs": results[:1]})


def variants(text):
    yield text
    for number in list(re.finditer(r"(?<=[ \[])-?\d+", text))[1:]:
        for extreme in EXTREMES:
            yield f"{text[: number.start()]}{extreme}{text[number.end() :]}"


if __name__ == "__main__":
    for index, node in enumerate(NODES):
        for number, text in enumerate(variants(graph(*node))):
            Path(sys.argv[1], f"{node[0]}-{index}-{number}.json").write_text(text)
