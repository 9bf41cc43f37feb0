"""What Python adds to the engine, whose scheduling tests/models/engine_test.cpp covers."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import opsrunner
import pretrained_models as small
import pytest
import torch
from small_graphs import refused

PROMPT = [5, 9, 33]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return small.save_family("llama", tmp_path_factory.mktemp("llama"), eos_token_id=None)


@pytest.fixture
def engine(cpu, folder):
    with opsrunner.Engine(
        opsrunner.models.Llama(cpu, folder), cache_tokens=256, max_waiting=8
    ) as own:
        yield own


def test_threads_get_their_own_results(engine, folder):
    theirs, prompts = small.reference(folder), [[3 + i] * (1 + i) for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda prompt: engine.submit(prompt, 6).wait(), prompts))
    assert found == [small.greedy(theirs, prompt, None, 6)[0] for prompt in prompts]
    counts = engine.statistics()
    assert (counts["completed"], counts["generated_tokens"], counts["used_pages"]) == (8, 48, 0)


def test_a_seed_is_fresh_and_repeats_the_draws(engine):
    first, second = (engine.submit(PROMPT, 12, temperature=3) for _ in range(2))
    assert first.wait() != second.wait()
    assert engine.submit(PROMPT, 12, temperature=3, seed=first.seed).wait() == first.wait()


def test_log_probabilities_and_stop_ids(engine, folder):
    wanted = small.logits(small.reference(folder), PROMPT)[-1].log_softmax(-1).topk(3)
    generation = engine.submit(torch.tensor(PROMPT), 9, logprobs=3, stop_ids=wanted.indices[:1])
    (token,) = generation
    assert generation.finish == "stop"
    assert generation.so_far() == [token]
    ids, scores = zip(*token.top_logprobs, strict=True)
    assert list(ids) == wanted.indices.tolist()
    assert scores == pytest.approx(wanted.values.tolist(), abs=1e-4)


def test_a_mask_gives_ids_or_bits(engine):
    assert engine.submit(PROMPT, 3, mask=lambda ids: [ids[-1] + 1]).wait() == [34, 35, 36]
    assert engine.submit(PROMPT, 2, mask=lambda _: (1 << 70).to_bytes(12, "little")).wait() == [
        70,
        70,
    ]
    assert engine.submit(PROMPT, 3, mask=lambda _: None).wait() == engine.submit(PROMPT, 3).wait()
    assert engine.submit(PROMPT, 1, mask=lambda _: bytearray([0, 2]).ljust(12, b"\0")).wait() == [9]
    for bools in (torch.ones(96, dtype=torch.bool), [True] * 96):
        with refused("argument", "bools"):
            engine.submit(PROMPT, mask=lambda _, own=bools: own).wait()
    with pytest.raises(RuntimeError, match="StopIteration"):
        engine.submit(PROMPT, mask=lambda _: next(iter([]))).wait()


@pytest.mark.parametrize("hook", ["mask", "on_update"])
def test_what_a_hook_raises_fails_its_request_alone(hook, engine):
    bad, good = engine.submit(PROMPT, 5, **{hook: lambda *_: 1 / 0}), engine.submit(PROMPT, 5)
    with pytest.raises(ZeroDivisionError):
        bad.wait()
    assert (bad.finish, len(good.wait())) == ("failed", 5)


def test_a_full_queue_is_an_error_and_cancelling_keeps_the_tokens(engine):
    reached, resume = threading.Event(), threading.Event()

    def hold():
        reached.set()
        resume.wait()

    first = engine.submit(PROMPT, 50, on_update=hold)
    reached.wait()
    try:
        queued = [engine.submit(PROMPT, 1) for _ in range(8)]
        with refused("limit", "queue is full"):
            engine.submit(PROMPT)
        first.cancel()
    finally:
        resume.set()
    assert 1 <= len(first.wait()) <= 3
    assert first.finish == "cancelled"
    assert [own.wait() for own in queued] == [first.wait()[:1]] * 8


def test_bad_requests_are_refused_at_once(engine):
    for code, words, prompt, settings in [
        ("argument", "96", [96], {}),
        ("argument", "prompt", [], {}),
        ("argument", "prompt", [[1, 2]], {}),
        ("argument", "bytes", b"AB", {}),
        ("argument", "top_p", PROMPT, {"top_p": 2}),
        ("argument", "encoder", PROMPT, {"encoder_input": [1]}),
        ("limit", "256", [3] * 300, {}),
        ("io", "no tokenizer", "Hello", {}),
    ]:
        with refused(code, words):
            engine.submit(prompt, **settings)
    engine.close()
    with refused("argument", "closed"):
        engine.submit(PROMPT)


@pytest.mark.parametrize("ending", ["", "del engine, generation; import gc; gc.collect()"])
def test_a_program_may_end_while_hooks_run(ending, folder):
    program = f"""if True:
        import opsrunner, sys
        engine = opsrunner.Engine(opsrunner.models.Llama(opsrunner.Context("cpu"), sys.argv[1]))
        generation = engine.submit([5], 30000, mask=lambda ids: None, on_update=lambda: None)
        next(iter(generation))
        {ending}"""
    done = subprocess.run(
        [sys.executable, "-c", program, folder], capture_output=True, timeout=120, check=False
    )
    assert (done.returncode, done.stderr) == (0, b"")
