"""Real checkpoints give transformers' text, from Python and from the command."""

import json
import re
import shutil
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import opsrunner
import pretrained_models as small
import pytest
import safetensors.torch
import torch
import transformers
from small_graphs import refused

ROOT = Path(__file__).resolve().parents[2]
CHAT = [{"role": "user", "content": "Say hello in Japanese."}]


def command(*words, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "opsrunner", *map(str, words)],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def engine_for(context, source, folder):
    opsrunner.export_pretrained(source, folder, "f32")
    return opsrunner.Engine(opsrunner.models.Exported(context, folder), cache_tokens=4096)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("name", "prompts"),
    [
        ("SmolLM2-135M-Instruct", ["Gravity is", CHAT]),
        ("gpt2", ["Alan Turing was a", "こんにちは、こんにちは、"]),
        (
            "t5-small",
            ["translate English to German: The house is wonderful.", "cola sentence: He go."],
        ),
    ],
)
def test_a_real_model_gives_transformers_text(name, prompts, device, checkpoint, tmp_path, request):
    context, source = request.getfixturevalue(device), checkpoint(name)
    theirs, tokenizer = small.reference(source), transformers.AutoTokenizer.from_pretrained(source)
    with engine_for(context, source, tmp_path) as engine:
        for prompt, ours in [(own, engine.submit(own, 12)) for own in prompts]:
            if isinstance(prompt, str):
                inputs = tokenizer(prompt, return_tensors="pt")
            else:
                inputs = tokenizer.apply_chat_template(
                    prompt, add_generation_prompt=True, return_tensors="pt"
                )
            start = 1 if theirs.config.is_encoder_decoder else inputs["input_ids"].shape[1]
            ids = theirs.generate(**inputs, max_new_tokens=12, do_sample=False)[0, start:]
            assert "".join(ours.stream_text()) == tokenizer.decode(ids, skip_special_tokens=True)
            assert ours.text() == "".join(ours.stream_text())
            assert ours.wait() == ids.tolist()


def test_text_that_is_cut_within_a_character_streams_as_it_decodes(cpu, checkpoint, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint("gpt2"))
    model = opsrunner.models.Llama(
        cpu, small.save_family("llama", tmp_path, vocab_size=len(tokenizer))
    )
    with opsrunner.Engine(model, cache_tokens=64, tokenizer=tokenizer) as engine:
        for text, cut, rest in [
            ("a\U0001f600 b \U0001f600", 2, "\U0001f600 b \U0001f600"),
            ("a \ufffd b c", 2, " b c"),
        ]:
            ids = tokenizer(text)["input_ids"]
            generation = engine.submit(
                ids[:cut], len(ids) - cut, mask=lambda seen, ids=ids: [ids[len(seen)]]
            )
            assert generation.text() == "".join(generation.stream_text()) == rest


def test_a_decoder_goes_on_from_a_prompt(cpu, checkpoint, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint("t5-small"))
    ids = tokenizer("translate English to German: The house is wonderful.")["input_ids"]
    with engine_for(cpu, checkpoint("t5-small"), tmp_path) as engine:
        assert engine.submit("Das", encoder_input=ids).text() == " Haus ist wunderbar."


def spoken(words, path):
    """At 16 kHz."""
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng")
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", path, words], check=True)
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        places = np.arange(0, len(samples), file.getframerate() / 16000)
    return np.interp(places, np.arange(len(samples)), samples)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_whisper_gives_transformers_text(device, checkpoint, tmp_path, request):
    context, source = request.getfixturevalue(device), checkpoint("whisper-tiny")
    audio = spoken("The weather is very nice today.", tmp_path / "speech.wav")
    extractor = transformers.AutoFeatureExtractor.from_pretrained(source)
    features = extractor(audio, sampling_rate=16000, return_tensors="pt").input_features
    (ids,) = small.reference(source).generate(features)
    wanted = transformers.AutoTokenizer.from_pretrained(source).decode(
        ids, skip_special_tokens=True
    )
    assert "today" in wanted  # It mishears the rest of this voice.
    with engine_for(context, source, tmp_path / "export") as engine:
        assert engine.transcribe(audio, 16000).text() == wanted
        with refused("argument", "16000 Hz"):
            engine.transcribe(audio, 22050)
        with refused("argument", "elvish"):
            engine.transcribe(audio, 16000, "elvish")
        with refused("shape", "at most 480000"):
            engine.transcribe(np.zeros(480001, np.float32), 16000)


def test_the_manuals_code_runs_and_the_command_takes_text(
    checkpoint, tmp_path, monkeypatch, capsys
):
    (tmp_path / "SmolLM2-135M-Instruct").symlink_to(checkpoint("SmolLM2-135M-Instruct"))
    monkeypatch.chdir(tmp_path)
    exec(
        re.search(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/guides/generation.md").read_text())[
            1
        ],
        {},
    )
    answer = capsys.readouterr().out
    assert "Paris" in answer
    assert (
        command("generate", "smol", "--chat", "What is the capital of France?", "--max-new", 8)
        == answer + "\n"
    )
    report = json.loads(
        command(
            "generate", "SmolLM2-135M-Instruct", "--prompt", "1, 2, 3,", "--max-new", 2, "--json"
        )
    )
    assert (report["text"], report["finish"]) == (" 4", "length")


@pytest.mark.parametrize("family", ["qwen3_moe", "t5"])
def test_the_command_exports_and_then_needs_no_python(family, tmp_path):
    source, folder = small.save_family(family, tmp_path / "model"), tmp_path / "export"
    command("export", source, folder)
    theirs = small.reference(source)
    prompt, encoded = small.requests(theirs)[1]
    inputs = {"input_ids": torch.tensor([prompt])}
    given = []
    if encoded is not None:
        inputs["encoder_input_ids"] = encoded[None]
        given = ["--inputs", tmp_path / "in.safetensors"]
    safetensors.torch.save_file(inputs, tmp_path / "in.safetensors")

    ids = command(
        "generate",
        folder,
        "--ids",
        ",".join(map(str, prompt)),
        "--max-new",
        5,
        "--ignore-eos",
        *given,
    )
    assert list(map(int, re.findall(r"\d+", ids))) == small.greedy(theirs, prompt, encoded, 5)[0]
    command(
        "run",
        folder,
        "--inputs",
        tmp_path / "in.safetensors",
        "--out",
        tmp_path / "out.safetensors",
    )
    logits = safetensors.torch.load_file(tmp_path / "out.safetensors")["logits"][0]
    torch.testing.assert_close(logits, small.logits(theirs, prompt, encoded), atol=1e-4, rtol=1e-4)

    for file in (
        source / "model.safetensors",
        folder / "weights.safetensors",
        folder / "graph.json",
    ):
        assert "would write" in command("run", folder, "--random", 1, "--out", file, status=2)
    (source / "model.safetensors").unlink()
    assert "paged_attention" in command("plan", folder, "--step", "--dim", "batch=3")
    command("run", folder, "--step", "--random", 1, "--check")
    assert "config.json" in command("export", tmp_path / "nothing", folder, status=2)
