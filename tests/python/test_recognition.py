"""Exports of unmodified models, whose norms, rope and attention are written out."""

from collections import Counter
from pathlib import Path

import opsrunner
import pytest
import transformers as hf
from export_models import EAGER, OTHERS, REAL, text, vision
from exporting import error, expected, load
from torchvision import models as tv

DECODER = {**REAL, "intermediate_size": 64, "num_key_value_heads": 1, "head_dim": 64}
WINDOWS = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
#: What must be gone from a plan.
PARTS = {"pow", "mean", "rsqrt", "softmax", "tanh", "erf"}

#: Each model, with how many of these ops it has.
MODELS = {
    "qwen3": (
        text(hf.Qwen3ForCausalLM, **DECODER, **EAGER),
        {"rms_norm": 9, "rotary_embedding": 4, "attention": 2},
    ),
    "gemma3": (
        text(hf.Gemma3ForCausalLM, **DECODER, **WINDOWS),
        {"rms_norm": 13, "rotary_embedding": 4, "attention": 2},
    ),
    "gptj": (
        text(hf.GPTJForCausalLM, n_embd=64, n_head=2, n_layer=1, rotary_dim=16),
        {"rotary_embedding": 2, "attention": 1, "gelu": 1},
    ),
    "gpt_neox": (OTHERS["gpt_neox"], {"rotary_embedding": 2, "concat": 0}),
    "t5": (OTHERS["t5_encoder"], {"rms_norm": 3, "attention": 1}),
    "mpnet": (OTHERS["mpnet"], {"attention": 1, "matmul": 0, "tanh": 1}),
    "swin": (
        vision(lambda: tv.SwinTransformer([4, 4], 16, [2], [2], [4, 4], num_classes=9)),
        {"attention": 2, "matmul": 0},
    ),
}


def ops_of(runner, inputs):
    return Counter(kernel.op for kernel in runner.setup(inputs).kernels)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_has_single_ops(name, cpu, tmp_path):
    model, wanted = MODELS[name]
    module = model.module()
    opsrunner.export(module, model.inputs(2, 9), tmp_path, model.dynamic)
    inputs = model.inputs(3, 13)
    reference = next(iter(expected(module, inputs).items()))
    for dtype, tolerance in [(None, 1e-4), ("f16", 1e-2)]:
        own = {n: x.half() if dtype and x.is_floating_point() else x for n, x in inputs.items()}
        runner = load(cpu, tmp_path, dtype)
        found = ops_of(runner, own)
        assert {op: found[op] for op in wanted} == wanted, dtype
        assert not (PARTS - set(wanted)) & set(found), dtype
        assert error(runner.run(own)[reference[0]], reference[1]) < tolerance


def test_llama_has_nearly_the_kernels_of_the_built_in_model(cpu, tmp_path):
    model = text(hf.LlamaForCausalLM, masked=False, **DECODER)
    module, inputs = model.module(), model.inputs(2, 9)
    module.save_pretrained(tmp_path)
    opsrunner.export(module, inputs, tmp_path, model.dynamic)
    for dtype in ("f32", "bf16"):
        graph = opsrunner.models.Llama(cpu, tmp_path, dtype).graph()
        built_in = ops_of(opsrunner.OpsRunner(cpu, graph), inputs)
        assert ops_of(load(cpu, tmp_path, dtype), inputs).total() <= 1.15 * built_in.total()


def test_an_export_of_the_first_release_gains_the_same(cpu, tmp_path):
    model = text(hf.LlamaForCausalLM, masked=False, **DECODER)
    module, inputs = model.module(), model.inputs(2, 9)
    module.save_pretrained(tmp_path)
    weights = {**module.state_dict(), **dict(module.named_buffers())}
    path = Path(__file__).parents[1] / "compatibility/format1/llama_export.json"
    runner = opsrunner.OpsRunner(cpu, opsrunner.load_graph(cpu, path, weights))
    built_in = opsrunner.OpsRunner(cpu, opsrunner.models.Llama(cpu, tmp_path).graph())
    assert ops_of(runner, inputs).total() <= 1.15 * ops_of(built_in, inputs).total()
    assert error(runner.run(inputs)["logits"], expected(module, inputs)["logits"]) < 1e-4
