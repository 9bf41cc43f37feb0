"""A transformers folder, exported, generates what transformers generates."""

import json
import shutil
import sys

import opsrunner
import pretrained_models as small
import pytest
import safetensors.torch
import torch
import transformers
from small_graphs import refused

NEW = 14


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Gives a family's checkpoint and its export."""
    root = tmp_path_factory.mktemp("pretrained")

    def of(family):
        if not (root / family / "export").exists():
            small.save_family(family, root / family / "checkpoint")
            opsrunner.export_pretrained(root / family / "checkpoint", root / family / "export")
        return root / family / "checkpoint", root / family / "export"

    return of


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("family", small.FAMILIES)
def test_a_family_gives_transformers_ids_alone_and_in_a_mixed_batch(
    family, device, exported, request
):
    context = request.getfixturevalue(device)
    checkpoint, folder = exported(family)
    theirs, ours = small.reference(checkpoint), opsrunner.models.Exported(context, folder)
    requests = small.requests(theirs)
    wanted = [small.greedy(theirs, *own, NEW) for own in requests]
    assert len({token for ids, _ in wanted for token in ids}) > 3

    def check(generation, ids, scores):
        assert generation.wait() == ids
        assert [token.logprob for token in generation] == pytest.approx(scores, abs=2e-4)

    with opsrunner.Engine(ours, max_batch=4, step_tokens=9, cache_tokens=96, page_size=4) as engine:

        def submit(prompt, encoded):
            return engine.submit(prompt, NEW, encoder_input=encoded, stop_at_eos=False, logprobs=0)

        for generation, own in zip([submit(*own) for own in requests], wanted, strict=True):
            check(generation, *own)
        for given, own in zip(requests, wanted, strict=True):
            check(submit(*given), *own)

    prompt, encoded = requests[-1]
    inputs = [
        torch.tensor([prompt] * 2),
        *([] if encoded is None else [torch.stack([encoded] * 2)]),
    ]
    found = opsrunner.OpsRunner(context, ours.graph()).run(inputs)["logits"].cpu()
    torch.testing.assert_close(
        found[1], small.logits(theirs, prompt, encoded), atol=1e-4, rtol=1e-4
    )


WIDE = {"hidden_size": 128, "intermediate_size": 192, "moe_intermediate_size": 64}
LATENT = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 32, "v_head_dim": 32}


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(
    ("family", "kernels"),
    [
        ("llama", {"cuda.matvec", "cuda.attention_mixed"}),
        ("gemma3", {"cuda.attention_mixed"}),
        ("mixtral", {"cuda.gemm_experts"}),
        ("qwen3_moe", {"cuda.gemm_experts", "cuda.rope_cache_write"}),
        ("gpt_oss", {"cuda.gemm_experts", "cuda.attention_mixed"}),
        ("deepseek_v3", {"cuda.gemm_experts", "cuda.routing", "cuda.attention_latent"}),
    ],
)
def test_the_fast_kernels_are_as_exact_as_transformers(family, kernels, dtype, gpu, tmp_path):
    sizes = WIDE | (LATENT if family == "deepseek_v3" else {"head_dim": 64})
    checkpoint = small.save_family(family, tmp_path / "checkpoint", 0.08, **sizes)
    opsrunner.export_pretrained(checkpoint, tmp_path / "export", dtype)
    ours = opsrunner.models.Exported(gpu, tmp_path / "export")
    dims = {"batch": 1, "tokens": 1, "page_size": 4, "pages": 8, "max_pages": 8}
    used = {
        own.kernel for own in opsrunner.OpsRunner(gpu, ours.step_graph()).setup_for(dims).kernels
    }
    assert kernels <= used
    assert not [name for name in used if name.endswith("_plain")]

    verifying = opsrunner.Context(verify=True)
    with opsrunner.Engine(
        opsrunner.models.Exported(verifying, tmp_path / "export"), max_batch=1, cache_tokens=32
    ) as engine:
        assert len(engine.submit([5, 9, 33], 6, stop_at_eos=False).wait()) == 6

    exact = small.reference(checkpoint)
    rounded = small.reference(checkpoint).to(torch.float16 if dtype == "f16" else torch.bfloat16)
    prompts = [prompt for prompt, _ in small.requests(exact, (1, 5, 14, 40))]
    with opsrunner.Engine(ours, max_batch=4, step_tokens=33, cache_tokens=256) as engine:

        def submit(prompt):
            return engine.submit(prompt, NEW, stop_at_eos=False, logprobs=0)

        together = [list(own) for own in [submit(prompt) for prompt in prompts]]
        alone = [list(submit(prompt)) for prompt in prompts]

    def scores(model, prompt, ids):
        rows = small.logits(model, prompt + ids)[len(prompt) - 1 : -1].float().log_softmax(-1)
        return rows[range(NEW), ids]

    for generations in (together, alone):
        errors, their_errors = [], []
        for prompt, tokens in zip(prompts, generations, strict=True):
            ids = [token.id for token in tokens]
            wanted = scores(exact, prompt, ids)
            errors.append(torch.tensor([token.logprob for token in tokens]) - wanted)
            their_errors.append(scores(rounded, prompt, ids) - wanted)
        # A quantile, since a token near a tie may go to another expert.
        error, limit = (torch.cat(own).abs().quantile(0.8) for own in (errors, their_errors))
        assert error < 2 * limit


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("family", "dtype"), [("llama", "f32"), ("llama", "f16"), ("qwen3", "f16"), ("whisper", "f32")]
)
def test_an_fp8_cache_is_transformers_with_rounded_keys_and_values(
    family, dtype, device, request, tmp_path, monkeypatch
):
    sizes = {} if family == "whisper" else {"hidden_size": 128, "head_dim": 64}
    checkpoint = small.save_family(family, tmp_path / "checkpoint", 0.1, **sizes)
    context, theirs = request.getfixturevalue(device), small.reference(checkpoint)
    opsrunner.export_pretrained(checkpoint, tmp_path / "export", dtype)
    models = [opsrunner.models.Exported(context, tmp_path / "export")]
    if family == "llama":
        models.append(opsrunner.models.Llama(context, checkpoint, dtype))
    source = sys.modules[type(theirs).__module__]
    plain, rounds = source.eager_attention_forward, [False]

    def attend(module, query, key, value, *rest, **named):
        if rounds[0] and getattr(module, "is_decoder", True):
            key, value = (own.to(torch.float8_e4m3fn).float() for own in (key, value))
        return plain(module, query, key, value, *rest, **named)

    monkeypatch.setattr(source, "eager_attention_forward", attend)
    requests = small.requests(theirs, (3, 45, 9))
    for model in models:
        with opsrunner.Engine(model, cache_tokens=256, fp8_cache=True) as engine:
            generations = [
                engine.submit(prompt, NEW, encoder_input=encoded, stop_at_eos=False, logprobs=0)
                for prompt, encoded in requests
            ]
            results = [list(own) for own in generations]
        errors = {False: [], True: []}
        for (prompt, encoded), tokens in zip(requests, results, strict=True):
            ids = [token.id for token in tokens]
            for rounds[0], own in errors.items():
                rows = small.logits(theirs, prompt + ids, encoded)[len(prompt) - 1 : -1]
                wanted = rows.log_softmax(-1)[range(NEW), ids]
                own.append(torch.tensor([token.logprob for token in tokens]) - wanted)
        unrounded, rounded = (torch.cat(own).abs().median() for own in errors.values())
        # In f16, some keys and values tip to the next fp8 number, so it is only the nearer one.
        assert rounded < unrounded * (0.01 if dtype == "f32" else 1)


def test_an_fp8_cache_is_refused_for_a_wide_latent(cpu, tmp_path):
    opsrunner.export_pretrained(
        small.save_family("deepseek_v3", tmp_path / "own", **LATENT), tmp_path / "export"
    )
    with refused("unsupported", "key_cache.0", "up to 256"):
        opsrunner.Engine(opsrunner.models.Exported(cpu, tmp_path / "export"), fp8_cache=True)


def generated(context, folder, prompt=(5, 9, 33), **loading):
    model = opsrunner.models.Exported(context, folder, **loading)
    with opsrunner.Engine(model, cache_tokens=64) as engine:
        return engine.submit(prompt, 6, stop_at_eos=False).wait()


def test_a_latent_is_cached_once(exported, cpu):
    step = opsrunner.models.Exported(cpu, exported("deepseek_v3")[1]).step_graph()
    assert [tuple(state.shape[2:]) for state in step.states] == [(1, 12 + 4), (1, 0)] * 2


def test_a_relative_bias_is_made_only_for_the_steps_tokens(exported, cpu):
    runner = opsrunner.OpsRunner(
        cpu, opsrunner.models.Exported(cpu, exported("t5")[1]).step_graph()
    )
    dims = {
        "batch": 1,
        "tokens": 1,
        "page_size": 16,
        "pages": 512,
        "max_pages": 256,
        "encoder_pages": 1,
    }
    assert runner.setup_for(dims).workspace_bytes < (16 * 256) ** 2 / 8


def test_an_export_refers_to_shards_and_follows_a_checkpoint_that_moves(exported, cpu, tmp_path):
    checkpoint, folder = exported("mixtral")
    small.reference(checkpoint).save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    assert len(list((tmp_path / "shards").glob("*.safetensors"))) > 2
    opsrunner.export_pretrained(tmp_path / "shards", tmp_path / "export")
    assert (tmp_path / "export" / "weights.safetensors").stat().st_size < 1000
    wanted = generated(cpu, folder)
    assert generated(cpu, tmp_path / "export") == wanted

    (tmp_path / "shards").rename(tmp_path / "moved")
    with refused("io", "shards", "if it has moved"):
        generated(cpu, tmp_path / "export")
    description = tmp_path / "export" / "step_model.json"
    description.write_text(
        json.dumps(json.loads(description.read_text()) | {"checkpoint": "../moved"})
    )
    assert generated(cpu, tmp_path / "export") == wanted


@pytest.mark.parametrize("family", ["llama", "gemma3", "qwen3_moe", "gpt_oss", "deepseek_v3"])
@pytest.mark.parametrize("when", ["export", "load"])
def test_a_model_runs_in_16_bits(family, when, exported, cpu, tmp_path):
    checkpoint, folder = exported(family)
    if when == "export":
        opsrunner.export_pretrained(checkpoint, folder := tmp_path, "f16")
    model = opsrunner.models.Exported(cpu, folder, "f16" if when == "load" else None)
    assert {state.dtype for state in model.step_graph().states} == {"f16"}
    ids, scores = small.greedy(small.reference(checkpoint), [5, 9, 33], None, 2)
    with opsrunner.Engine(model, cache_tokens=64) as engine:
        tokens = list(engine.submit([5, 9, 33], 2, stop_at_eos=False, logprobs=0))
    assert [token.id for token in tokens] == ids
    assert [token.logprob for token in tokens] == pytest.approx(scores, abs=0.03)


def test_learned_positions_limit_a_sequence(exported, cpu):
    model = opsrunner.models.Exported(cpu, exported("gpt2")[1])
    with opsrunner.Engine(model, cache_tokens=256) as engine:
        generation = engine.submit([7] * 60, 20, stop_at_eos=False)
        assert (len(generation.wait()), generation.finish) == (4, "length")
        with refused("limit", "64"):
            engine.submit([7] * 65)


@pytest.mark.parametrize(
    ("kind", "sizes", "words"),
    [
        ("mamba", {"hidden_size": 16, "num_hidden_layers": 1}, "another cache"),
        ("qwen3_next", {}, "linear_attention"),
        ("lfm2", small.SIZES | {"full_attn_idxs": [1]}, "conv"),
        ("llama", small.SIZES | {"is_causal": False}, "causal"),
        ("vit", {}, "does not generate text"),
    ],
)
def test_a_model_that_needs_another_cache_is_refused_by_name(kind, sizes, words, tmp_path):
    transformers.AutoConfig.for_model(kind, **sizes).save_pretrained(tmp_path / "model")
    with refused("unsupported", words):
        opsrunner.export_pretrained(tmp_path / "model", tmp_path / "export")
    assert not (tmp_path / "export").exists()


def test_a_wrong_checkpoint_is_refused(exported, tmp_path):
    folder = shutil.copytree(exported("qwen3")[0], tmp_path / "model")
    weights, name = folder / "model.safetensors", "model.layers.1.mlp.up_proj.weight"
    tensors = {key: own.clone() for key, own in safetensors.torch.load_file(weights).items()}

    def export():
        opsrunner.export_pretrained(folder, tmp_path / "export")

    with refused("argument", "a model's own folder"):
        opsrunner.export_pretrained(folder, folder)
    for changed in ({name: tensors.pop(name)[:5]}, {}):
        safetensors.torch.save_file(tensors | changed, weights)
        with refused("format", name):
            export()
    weights.write_bytes(weights.read_bytes()[:-9])
    with refused("format", "model.safetensors", "truncated"):
        export()
    weights.rename(folder / "pytorch_model.bin")
    with refused("io", "pytorch_model.bin is not read"):
        export()
    (folder / "config.json").unlink()
    with refused("io", "config.json"):
        export()
    assert not (tmp_path / "export").exists()
