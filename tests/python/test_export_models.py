"""Unmodified models, exported from an example batch of 1 and run at other shapes."""

import copy
import json

import opsrunner
import pytest
import torch
import transformers
from export_models import OTHERS, REAL, SEVEN, padded, text
from exporting import BATCH, TEXT, error, expected, load, randomised

MODELS = SEVEN | OTHERS


def export(model, module, folder):
    example = like(model.inputs(1, 9), module)
    opsrunner.export(module, example, folder, dynamic=model.dynamic)


def like(inputs, module):
    dtype = next(module.parameters()).dtype
    return {name: x.to(dtype) if x.is_floating_point() else x for name, x in inputs.items()}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_matches_in_f32(name, cpu, tmp_path):
    model = MODELS[name]
    module = model.module()
    export(model, module, tmp_path)
    runner = load(cpu, tmp_path)
    for shape in [(3, 13), (1, 1)]:
        inputs = model.inputs(*shape)
        found, wanted = runner.run(inputs), expected(module, inputs)
        assert list(found) == list(wanted)
        for output in wanted:
            assert error(found[output], wanted[output]) < 1e-4, (output, shape)
            # The inputs reach the output, so a mistake in an early layer would too.
            assert shape[0] == 1 or error(*wanted[output][:2]) > 5e-3, output


def check_in_f16(name, context, folder):
    """Against f32, an export may be three times as far off as PyTorch's own f16."""
    model = MODELS[name]
    module = model.module()
    half = copy.deepcopy(module).half()
    export(model, half, folder)
    runner = load(context, folder)
    for shape in [(3, 77), (1, 1)]:
        inputs = model.inputs(*shape)
        narrow = like(inputs, half)
        found, theirs = runner.run(narrow), expected(half, narrow)
        for output, wanted in expected(module, inputs).items():
            errors = error(found[output], wanted), error(theirs[output], wanted)
            print(f"{name} {output} at {shape}: {errors[0]:.2e}; PyTorch's f16: {errors[1]:.2e}")
            assert found[output].dtype == torch.float16
            assert errors[0] <= 3 * errors[1] < 3e-2, (output, shape)


@pytest.mark.parametrize("name", SEVEN)
def test_a_model_matches_in_f16_on_a_gpu(name, gpu, tmp_path):
    check_in_f16(name, gpu, tmp_path)


@pytest.mark.parametrize("name", ["mobilenet_v3", "gpt2"])
def test_a_model_matches_in_f16(name, cpu, tmp_path):
    check_in_f16(name, cpu, tmp_path)


def test_t5_takes_one_decoder_token(cpu, tmp_path):
    config = transformers.T5Config(
        vocab_size=96, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4
    )
    module = randomised(transformers.T5ForConditionalGeneration(config))

    def inputs(batch, tokens):
        return padded(batch, tokens) | {"decoder_input_ids": torch.zeros(batch, 1).long()}

    dynamic = {"input_ids": TEXT, "attention_mask": TEXT, "decoder_input_ids": BATCH}
    opsrunner.export(module, inputs(1, 5), tmp_path, dynamic)
    given = inputs(3, 9)
    assert error(load(cpu, tmp_path).run(given)["logits"], expected(module, given)["logits"]) < 1e-4


def test_wav2vec2_takes_any_length(cpu, tmp_path):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.Wav2Vec2Config(**sizes, num_hidden_layers=5, conv_dim=[8] * 7)
    module = randomised(transformers.Wav2Vec2ForCTC(config))
    dynamic = {"input_values": {1: "samples"}}
    opsrunner.export(module, {"input_values": torch.randn(1, 4000)}, tmp_path, dynamic)
    runner = load(cpu, tmp_path)
    for samples in (720, 5003):
        given = {"input_values": torch.randn(1, samples)}
        assert error(runner.run(given)["logits"], expected(module, given)["logits"]) < 1e-4


def kernels(context, graph, inputs):
    return [k.op for k in opsrunner.OpsRunner(context, graph).setup(inputs).kernels]


def attentions(folder, inputs):
    """For each attention that runs, whether it is causal, and the shape of any mask."""
    context = opsrunner.Context("cpu", dump=folder / "dump", dump_nodes="attention")
    load(context, folder).run(inputs)
    ran = [json.loads(path.read_text()) for path in folder.glob("dump/*/*/0/*/node.json")]
    return [
        (node["params"]["is_causal"], *(x["shape"] for x in node["inputs"][3:] if x))
        for node in ran
        if node["op"] == "attention"
    ]


@pytest.mark.parametrize("masked", [False, True])
def test_bert_has_the_kernels_of_the_built_in_model(masked, cpu, tmp_path):
    model = text(transformers.BertModel, masked, **REAL, intermediate_size=256)
    module = model.module()
    module.pooler = None
    module.save_pretrained(tmp_path)
    export(model, module, tmp_path)
    inputs = model.inputs(2, 8)
    own = opsrunner.models.Bert(cpu, tmp_path).graph(attention_mask=masked)
    wanted = [op.replace("mask_lengths", "cast") for op in kernels(cpu, own, inputs)]
    plan = load(cpu, tmp_path).setup(inputs)
    assert sorted(kernel.op for kernel in plan.kernels) == sorted(wanted)
    assert attentions(tmp_path, inputs) == [(False, [2, 1, 1, 8]) if masked else (False,)] * 2


def test_resnet_has_the_kernels_of_the_built_in_model(cpu, tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[2, 1])
    module = randomised(transformers.ResNetForImageClassification(config))
    module.save_pretrained(tmp_path)
    inputs = {"pixel_values": torch.randn(2, 3, 32, 32)}
    opsrunner.export(module, inputs, tmp_path, {"pixel_values": BATCH})
    wanted = kernels(cpu, opsrunner.models.ResNet(cpu, tmp_path).graph(), inputs)
    assert sorted(k.op for k in load(cpu, tmp_path).setup(inputs).kernels) == sorted(wanted)


def test_gpt2_without_a_mask_is_causal_and_nothing_more(cpu, tmp_path):
    model = text(transformers.GPT2LMHeadModel, masked=False, **REAL)
    module = model.module()
    export(model, module, tmp_path)
    assert attentions(tmp_path, model.inputs(2, 5)) == [(True,)] * 2
    weights = opsrunner.load_safetensors(cpu, tmp_path / "weights.safetensors")
    assert list(weights).count("transformer.wte.weight") == 1
    assert "lm_head.weight" not in weights
    inputs = model.inputs(2, 5)
    assert (
        error(load(cpu, tmp_path).run(inputs)["logits"], expected(module, inputs)["logits"]) < 1e-4
    )


def test_padding_on_the_left_and_loading_in_another_type(cpu, tmp_path):
    model = SEVEN["gpt2"]
    module = model.module()
    export(model, module, tmp_path)
    inputs = {name: x.flip(1) for name, x in padded(3, 12).items()}
    wanted = expected(module, inputs)["logits"]
    assert error(load(cpu, tmp_path).run(inputs)["logits"], wanted) < 1e-4
    found = load(cpu, tmp_path, "f16").run(inputs)["logits"]
    assert found.dtype == torch.float16
    assert error(found, wanted) < 1e-2
