"""A folder gives what transformers gives for it, whatever its configs hold, or is refused."""

import json
import shutil

import opsrunner
import pytest
import torch
from small_graphs import refused

transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

SIZES = {"vocab_size": 24, "hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 16, "initializer_range": 0.3}
DECODER = SIZES | {"num_key_value_heads": 8, "head_dim": 4}
FAMILIES = {
    "llama": ("AutoModelForCausalLM", DECODER | {"tie_word_embeddings": True}),
    "mistral": ("AutoModelForCausalLM", DECODER | {"sliding_window": 3}),
    "qwen2": ("AutoModelForCausalLM", DECODER),
    "bert": ("AutoModel", SIZES),
    "resnet": (
        "AutoModelForImageClassification",
        {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]},
    ),
}
IDS = torch.tensor([[3, 14, 15, 9, 2, 6, 5, 3]])
ABSENT = object()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkpoints")
    torch.manual_seed(0)
    for family, (auto, sizes) in FAMILIES.items():
        config = transformers.AutoConfig.for_model(family, **sizes)
        getattr(transformers, auto).from_config(config).save_pretrained(root / family)
    return root


@pytest.fixture
def changed(saved, tmp_path):
    def copy(family, changes, file="config.json"):
        folder = shutil.copytree(saved / family, tmp_path / family, dirs_exist_ok=True)
        config = json.loads((folder / file).read_text()) | changes
        kept = {key: value for key, value in config.items() if value is not ABSENT}
        (folder / file).write_text(json.dumps(kept))
        return folder

    return copy


def input_of(family):
    return torch.linspace(-2, 2, 192).view(1, 3, 8, 8) if family == "resnet" else IDS


def theirs(family, folder):
    with torch.no_grad():
        model = getattr(transformers, FAMILIES[family][0]).from_pretrained(folder)
        return model(input_of(family), return_dict=True)[0]


def ours(context, family, folder):
    kind = {"bert": "Bert", "resnet": "ResNet"}.get(family, "Llama")
    graph = getattr(opsrunner.models, kind)(context, folder).graph()
    (result,) = opsrunner.OpsRunner(context, graph).run([input_of(family)]).values()
    return result


def assert_agrees(context, family, folder):
    torch.testing.assert_close(
        ours(context, family, folder), theirs(family, folder), atol=2e-4, rtol=1e-4
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_keys_that_transformers_does_not_heed_are_no_obstacle(cpu, changed, family):
    changes = {"do_sample": True, "num_beams": 4, "max_sequence_length": 9, "emb_size": 5}
    changes |= {"attn_implementation": "eager", "rope_interleaved": True, "logit_softcapping": 3}
    changes |= {"auto_map": {"AutoTokenizer": "own.Tokenizer"}, "notes": {"limit": float("inf")}}
    assert_agrees(cpu, family, changed(family, changes | {"pruned_heads": {"0": [1]}}))


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
WINDOW = {"use_sliding_window": True, "sliding_window": 2}


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {"rope_theta": None}),
        ("llama", {"rope_parameters": None, "rope_theta": 50.0, "rope_scaling": {}}),
        ("llama", {"rope_parameters": {"rope_type": "default", "mscale": 3, "factor": 2}}),
        ("llama", {"rope_parameters": LLAMA3, "max_position_embeddings": 16}),
        (
            "llama",
            {
                "rope_parameters": LLAMA3 | {"original_max_position_embeddings": 4096},
                "original_max_position_embeddings": 16,
            },
        ),
        ("llama", {"partial_rotary_factor": 0.5, "is_decoder": True, "add_cross_attention": True}),
        ("llama", {"architectures": ["LLaMAForCausalLM", "Own"], "quantization_config": None}),
        ("mistral", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": ABSENT}),
        ("mistral", {"sliding_window": None}),
        ("mistral", {"layer_types": ["full_attention", "sliding_attention"]}),
        ("qwen2", WINDOW | {"max_window_layers": 0}),
        ("qwen2", WINDOW | {"layer_types": ["full_attention", "sliding_attention"]}),
        ("qwen2", WINDOW | {"layer_types": None, "max_window_layers": 1, "use_mrope": True}),
        ("bert", {"position_embedding_type": None, "embedding_size": 128}),
    ],
)
def test_a_config_is_read_as_transformers_reads_it(cpu, changed, family, changes):
    assert_agrees(cpu, family, changed(family, changes))


@pytest.mark.parametrize(
    ("family", "key", "others"),
    [
        ("llama", "rope_theta", {"rope_parameters": ABSENT}),
        ("llama", "rms_norm_eps", {}),
        ("llama", "tie_word_embeddings", {}),
        ("llama", "hidden_act", {}),
        ("mistral", "num_key_value_heads", {}),
        ("qwen2", "head_dim", {}),
        ("bert", "layer_norm_eps", {}),
        ("bert", "hidden_act", {}),
        ("resnet", "depths", {}),
        ("resnet", "layer_type", {}),
    ],
)
def test_a_null_that_transformers_refuses_is_refused(cpu, changed, family, key, others):
    folder = changed(family, others | {key: None})
    with pytest.raises(Exception, match="None"):
        theirs(family, folder)
    with refused("format", key, "null"):
        ours(cpu, family, folder)


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [("llama", "is_causal", False), ("bert", "is_causal", True), ("bert", "is_decoder", True)],
)
def test_a_key_that_changes_the_outputs_is_refused(cpu, saved, changed, family, key, value):
    folder = changed(family, {key: value})
    assert not torch.allclose(theirs(family, folder), theirs(family, saved / family), atol=1e-2)
    with refused("unsupported", key):
        ours(cpu, family, folder)


@pytest.mark.parametrize("scale", [1, -2])
def test_a_head_that_is_stored_beside_a_tied_embedding_is_used(cpu, changed, scale):
    folder = changed("llama", {})
    tensors = safetensors.load_file(folder / "model.safetensors")
    tensors["lm_head.weight"] = scale * tensors["model.embed_tokens.weight"]
    safetensors.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    assert_agrees(cpu, "llama", folder)
    constants = opsrunner.models.Llama(cpu, folder).graph().constants
    assert ("lm_head.weight" in constants) == (scale != 1)


def generated(context, folder, prompt):
    """Our greedy ids, and those of transformers."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    ids = torch.tensor([prompt])
    expected = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=20)
    (found,) = opsrunner.models.Llama(context, folder).generate([prompt], 20)
    return found, expected[0, len(prompt) :].tolist()


@pytest.mark.parametrize("prompt", [[3], [3, 14, 15]])
def test_greedy_ids_follow_the_generation_config(cpu, changed, prompt):
    def under(**rules):
        rules = {"eos_token_id": None} | rules
        found, expected = generated(cpu, changed("qwen2", rules, "generation_config.json"), prompt)
        assert found == expected, rules
        return found

    plain = under(repetition_penalty=None, no_repeat_ngram_size=0)
    first, second = plain[:2]
    other = next(token for token in range(1, 24) if token not in plain)
    for rules in (
        {"repetition_penalty": 1.8},
        {"repetition_penalty": 0.5, "sequence_bias": [[[other], 1.5], [[first, second], -9.0]]},
        {"no_repeat_ngram_size": 1},
        {"bad_words_ids": [[first, second], [other]]},
        {"suppress_tokens": [second, 1000]},
        {"begin_suppress_tokens": [first]},
        {"eos_token_id": [first, second], "min_new_tokens": 4},
        {"eos_token_id": first, "min_length": 6},
        {"forced_bos_token_id": other, "forced_eos_token_id": other},
    ):
        assert under(**rules) != plain, rules
    under(no_repeat_ngram_size=2)


def test_config_json_stands_in_only_for_a_missing_generation_config(cpu, changed):
    folder = changed("qwen2", {"eos_token_id": list(range(12)), "suppress_tokens": [0, 1, 2]})
    (folder / "generation_config.json").write_text('{"eos_token_id": null}')
    found, expected = generated(cpu, folder, [3])
    assert found == expected and len(found) == 20
    (folder / "generation_config.json").unlink()
    found, expected = generated(cpu, folder, [3])
    assert found == expected and len(found) < 20
