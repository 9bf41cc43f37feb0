"""The models against transformers, and the examples that use them."""

import re
import subprocess
import sys
from pathlib import Path

import opsrunner
import pytest
import torch
import transformers
from small_graphs import refused

ROOT = Path(__file__).resolve().parents[2]
SMALL = {
    "vocab_size": 40,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.3,
}


def saved(folder, model_class, config):
    torch.manual_seed(0)
    model = model_class(config).eval().requires_grad_(False)
    model.save_pretrained(folder)
    return model


def assert_same(context, graph, inputs, name, reference):
    actual = opsrunner.OpsRunner(context, graph).run(inputs)[name]
    torch.testing.assert_close(actual, reference(**inputs)[name], rtol=1e-4, atol=1e-4)


def test_llama_generates_as_transformers_does(cpu, tmp_path):
    config = transformers.LlamaConfig(**SMALL, eos_token_id=None)
    reference = saved(tmp_path, transformers.LlamaForCausalLM, config)
    model = opsrunner.models.Llama(cpu, tmp_path)
    prompt = torch.tensor([[3, 14, 15]])
    assert_same(cpu, model.graph(), {"input_ids": prompt}, "logits", reference)
    greedy = reference.generate(prompt, max_new_tokens=8, do_sample=False)[0, 3:].tolist()
    assert model.generate(prompt, 8) == [greedy]

    told = []

    def stop_the_second(sequence, token):
        told.append((sequence, token))
        return False if sequence == 1 else None

    assert model.generate([[3, 14, 15]] * 2, 8, on_token=stop_the_second) == [greedy, greedy[:1]]
    assert [token for sequence, token in told if sequence == 0] == greedy

    drawn = [model.generate(prompt, 8, temperature=5, seed=seed) for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]
    assert model.generate(prompt, 8, temperature=5, top_k=1) == [greedy]
    assert model.generate(prompt, 8, temperature=5, top_p=0.001) == [greedy]
    assert model.generate(prompt, 8, seed=-1) == model.generate(prompt, 8, temperature=1, seed=-1)
    assert model.generate(prompt, 8, top_k=30) != [greedy]
    with refused("argument", "top_k must be an integer"):
        model.generate(prompt, top_k=0.5)

    with pytest.raises(ZeroDivisionError):
        model.generate(prompt, on_token=lambda sequence, token: 1 / sequence)
    with refused("argument", "a list of prompts"):
        model.generate([3, 14])
    with refused("data", "40"):
        model.generate([[40]])


def test_bert_matches_transformers(cpu, tmp_path):
    reference = saved(tmp_path, transformers.BertModel, transformers.BertConfig(**SMALL))
    graph = opsrunner.models.Bert(cpu, tmp_path).graph(token_type_ids=True)
    inputs = {"input_ids": torch.tensor([[3, 14, 15]]), "token_type_ids": torch.tensor([[0, 1, 1]])}
    assert_same(cpu, graph, inputs, "last_hidden_state", reference)

    small = opsrunner.models.Bert(cpu, tmp_path, torch.float16, "int8").graph(attention_mask=True)
    assert [port.name for port in small.inputs] == ["input_ids", "attention_mask"]
    assert {"f16", "i8"} <= {tensor.dtype for tensor in small.constants.values()}


def test_resnet_matches_transformers(cpu, tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    reference = saved(tmp_path, transformers.ResNetForImageClassification, config)
    graph = opsrunner.models.ResNet(cpu, tmp_path).graph()
    assert_same(cpu, graph, {"pixel_values": torch.randn(2, 3, 32, 24)}, "logits", reference)


def test_the_chat_example_answers(checkpoint):
    folder = checkpoint("SmolLM2-135M-Instruct", "tokenizer.json")
    command = [sys.executable, ROOT / "examples" / "chat.py", folder, "--max-new", "12"]
    assert "Paris" in subprocess.check_output(
        command, input="What is the capital of France?\n", text=True
    )


def test_the_manuals_code_runs(checkpoint, tmp_path, monkeypatch, capsys):
    for name in ("SmolLM2-135M-Instruct", "all-MiniLM-L6-v2"):
        (tmp_path / name).symlink_to(checkpoint(name))
    monkeypatch.chdir(tmp_path)
    manual = (ROOT / "docs/guides/python.md").read_text()
    names = {}
    exec("".join(re.findall(r"(?ms)^```python\n(.*?)^```", manual)), names)
    assert 1 <= len(names["ids"]) <= 4
    assert capsys.readouterr().out.startswith(re.search(r"print\(.*# (.*)\.\.\.", manual)[1])
