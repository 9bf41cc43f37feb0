"""The backend folds weights and replays calls, and yet no result is stale and no fault is lost."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import opsrunner
import pytest
import torch
from opsrunner.pytorch import backend
from opsrunner.pytorch._compile import digests, faults, nvrtc, piece_runner
from opsrunner.pytorch._compile.contexts import folding_context
from opsrunner.pytorch._compile.foldable import foldable
from opsrunner.pytorch._compile.launcher import Launcher
from opsrunner.pytorch._compile.piece_graph import PieceGraph
from torch import nn

PATIENCE = piece_runner.PATIENCE


@pytest.fixture(autouse=True)
def _inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad(), torch.backends.cudnn.flags(allow_tf32=False):
        yield


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return request.getfixturevalue(request.param).device


@pytest.fixture
def launches(monkeypatch):
    """The ops of the kernels of each launch."""
    found, plain = [], Launcher.launch

    def launch(self, planned, *rest, **more):
        found.append([kernel[1] for kernel in planned.plan.kernels()])
        return plain(self, planned, *rest, **more)

    monkeypatch.setattr(Launcher, "launch", launch)
    return found


@pytest.fixture
def built(monkeypatch):
    """For each runner that is made, its graph and the names of its constant weights."""
    found, plain = [], PieceGraph.runner

    def runner(self, context, constants):
        found.append((self, set(constants)))
        return plain(self, context, constants)

    monkeypatch.setattr(PieceGraph, "runner", runner)
    return found


def compiled(module, **options):
    return torch.compile(module, backend=backend, fullgraph=True, options=options)


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def conv_net(device):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).eval().to(device)
    return model, torch.randn(2, 3, 8, 8, device=device)


def gemms(ops):
    return sum("linear" in op for op in ops)


class Mixed(nn.Module):
    """Of its large weights, only the two siblings gain from being constants."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(400, 320)
        self.left, self.right, self.lone = (nn.Linear(320, 320, bias=False) for _ in range(3))

    def forward(self, ids):
        x = self.table(ids)
        return self.lone(self.left(x.exp()) * self.right(x.exp()))


def test_a_batch_norm_is_folded_by_default(device, launches):
    model, x = conv_net(device)
    assert_close(compiled(model)(x), model(x))
    assert len(launches) == 1 and "batch_norm" not in launches[0]


def test_siblings_are_joined_and_other_large_weights_are_read_in_place(device, launches, built):
    model, ids = Mixed().to(device), torch.arange(6, device=device)
    ours = compiled(model)
    assert_close(ours(ids), model(ids))
    graph, constants = built[0]
    assert [own.shape for own in graph.weights if own.name in constants] == [(320, 320)] * 2
    for weight in (model.table.weight, model.lone.weight):
        weight.data.mul_(0.5)
        assert_close(ours(ids), model(ids))
        assert gemms(launches[-1]) == 2
    model.right.weight.data.neg_()
    assert_close(ours(ids), model(ids))
    assert gemms(launches[-1]) == 3


def test_the_folded_weights_of_a_piece_are_bounded(cpu, built, monkeypatch):
    compiled(Mixed())(torch.arange(6))
    monkeypatch.setattr(f"{foldable.__module__}._MOST_IN_ALL", 320 * 320 * 4)
    assert (len(built[0][1]), len(foldable(built[0][0]))) == (2, 1)


@pytest.mark.parametrize(
    "write",
    [
        lambda model, x: model[0].weight.data[-1, -1, -1, -1].add_(1),
        lambda model, x: torch.from_dlpack(model[1].bias.detach()).add_(1),
        lambda model, x: model[0].bias.data.copy_(model[0].bias.flip(0)),
        lambda model, x: (model.train()(x + 3), model.eval()),
    ],
    ids=["one element", "through an alias", "a permutation", "statistics"],
)
@pytest.mark.parametrize("inference_mode", [False, True])
def test_a_write_that_pytorch_does_not_count_is_seen(write, inference_mode, device):
    with torch.inference_mode(inference_mode), torch.no_grad():
        model, x = conv_net(device)
        ours = compiled(model)
        before = [ours(x) for _ in range(3)][-1]
        write(model, x)
        assert not torch.allclose(model(x), before, atol=1e-3)
        assert_close(ours(x), model(x))


@pytest.mark.parametrize("offset", [0, 16, 3])
def test_a_digest_covers_each_byte_of_a_tensor_and_no_other(offset, device):
    memory = torch.randint(256, (100_000,), dtype=torch.uint8, device=device)
    size = 2 * 32768 + 4096 + 21
    part = memory[offset:][:size]

    def notices(place):
        tensors = [part, memory[:0]]
        digest = digests.CpuDigest(tensors) if device == "cpu" else digests.GpuDigest(tensors, 0, 0)
        memory[offset + place] ^= 128
        digest.compare(0)
        if device != "cpu":
            torch.cuda.synchronize()
        return digest.has_changed()

    inside = [0, 7, 8, 15, 4095, 4096, 32767, 32768, size - 22, size - 6, size - 5, size - 1]
    assert all(map(notices, inside))
    assert not any(map(notices, [-1, size]))


def test_the_digests_kernels_compile():
    if not opsrunner._core.cuda_version:
        pytest.skip("needs a build with CUDA")
    for source in (digests.SOURCE, digests.BRANCH_SOURCE):
        assert nvrtc.compiled(source, (8, 0)).startswith(b"\x7fELF")
    with pytest.raises(opsrunner.Error, match="missing_name"):
        nvrtc.compiled("int x = missing_name;", (8, 0))


@pytest.mark.parametrize("freeze", [False, True])
def test_changed_weights_are_folded_again_after_a_while(freeze, device, launches):
    model, x = conv_net(device)
    ours = compiled(model, freeze=freeze)
    ours(x)
    model[1].running_var.add_(1)
    for _ in range(PATIENCE + 2):
        assert_close(ours(x), model(x))
    assert ["batch_norm" in launches[i] for i in (0, 2, -1)] == [False, True, False]


def test_weights_that_keep_changing_are_folded_ever_more_rarely(device, built):
    model, x = conv_net(device)
    ours = compiled(model)
    for _ in range(7 * PATIENCE):
        model[1].bias.data.add_(0.01)
        assert_close(ours(x), model(x))
    assert sum(bool(constants) for _, constants in built) == 3


def test_a_context_is_shared_until_memory_recurs():
    folding_context("cpu", [(1000, 100)])
    first = folding_context("cpu", [(1000, 100), (1010, 20)])
    assert folding_context("cpu", [(1100, 50), (1100, 10), (900, 100)]) is first
    assert folding_context("cpu", [(1099, 1)]) is not first


def test_a_second_graph_does_not_get_the_firsts_copies_of_older_weights(device):
    layer, x = nn.Conv2d(8, 8, 3).to(device), torch.randn(2, 8, 8, 8, device=device)
    first, second = compiled(lambda x: layer(x)), compiled(lambda x: layer(x) + 1)
    first(x)
    layer.weight.data.neg_()
    assert_close(second(x), layer(x) + 1)
    assert_close(first(x), layer(x))


def test_without_memory_for_copies_the_weights_are_read_in_place(device, launches, monkeypatch):
    plain = PieceGraph.runner

    def runner(self, context, constants):
        if constants:
            raise opsrunner.Error("memory", "there is none")
        return plain(self, context, constants)

    monkeypatch.setattr(PieceGraph, "runner", runner)
    model, x = conv_net(device)
    assert_close(compiled(model)(x), model(x))
    assert "batch_norm" in launches[0]


def test_the_folded_copies_go_with_their_module(device, monkeypatch):
    made, plain = [], piece_runner.Variant

    def variant(*arguments):
        own = plain(*arguments)
        made.append(weakref.ref(own))
        return own

    monkeypatch.setattr(piece_runner, "Variant", variant)
    model, x = conv_net(device)
    compiled(model)(x)
    assert [own() is None for own in made] == [False]
    del model
    gc.collect()
    assert made[0]() is None


def test_recurring_calls_give_new_results_for_inputs_of_any_alignment(device):
    model, memory = nn.Linear(8, 8).to(device), torch.randn(64, device=device)
    ours = compiled(model)
    inputs = [memory[start:][:32].view(4, 8) for start in (0, 4, 1, 0, 4, 1, 0, 4, 1)]
    for _ in range(3):
        memory.normal_()
        assert_close([ours(x) for x in inputs], [model(x) for x in inputs])


def test_a_literal_tensor_is_a_constant(device, built):
    def function(x):
        least = torch.tensor(-2.0, device=x.device)
        return torch.where(x > 0, x * torch.tensor([1.0, 2.0], device=x.device), least), least

    x = torch.randn(3, 2, device=device)
    assert_close(compiled(function)(x), function(x))
    assert [len(graph.inputs) for graph, _ in built] == [1]


FAULTY = {
    "embedding": (lambda x, ids: nn.functional.embedding(ids, x) @ x, 9, True),
    "gather": (lambda x, ids: x.gather(0, ids[None]) @ x, 9, True),
    "division": (lambda x, ids: (x @ x) * (12 // ids), 0, True),
    "assertion": (lambda x, ids: nn.functional.one_hot(ids, 4).float() @ x, 9, True),
    "after a GEMM": (lambda x, ids: (x @ x).index_select(0, ids), 9, False),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_raised_by_its_own_call_alone(name, device, built):
    function, bad, has_sentinel = FAULTY[name]
    x, ids = torch.randn(4, 4, device=device), torch.ones(4, dtype=torch.long, device=device)
    ours = compiled(function)
    for _ in range(2):
        for _ in range(4):
            assert_close(ours(x, ids), function(x, ids))
        ids[2] = bad
        with pytest.raises(opsrunner.Error) as raised:
            ours(x, ids)
        assert raised.value.code == "data"
        ids[2] = 1
    graph = built[0][0]
    nodes = faults.may_fault(graph, ())
    light = faults.sentinel(graph, nodes)
    assert nodes and (light is not None) == has_sentinel
    if light:
        runner = light.runner(opsrunner.Context(device, fuse=False), {})
        alone = Launcher(runner, light, {}, x.device)
        ids[2] = bad
        inputs = [x if own.rank == 2 else ids for own in light.inputs]
        planned = alone.plan(None, inputs)
        buffers = alone.outputs(planned), alone.workspace(planned)
        with pytest.raises(opsrunner.Error) as raised:
            alone.launch(planned, inputs, *buffers, 0).check()
        assert raised.value.code == "data"


def test_a_fault_in_constants_is_raised_by_every_call(device):
    model = nn.Embedding(4, 4).to(device)
    model.register_buffer("ids", torch.tensor([1, 7], device=device))
    ours = compiled(lambda x: x + model(model.ids))
    for _ in range(3):
        with pytest.raises(opsrunner.Error, match="7"):
            ours(torch.ones(2, 4, device=device))


def test_threads_share_a_compiled_module(device):
    model, ids = Mixed().to(device), torch.arange(24, device=device).view(4, 6)
    ours, expected, start = compiled(model), model(ids), threading.Barrier(4)
    ours(ids[0])

    @torch.no_grad()
    def work(row):
        stream = None if device == "cpu" else torch.cuda.Stream()
        start.wait()
        with torch.cuda.stream(stream):
            return [ours(ids[row]).cpu() for _ in range(8)]

    with ThreadPoolExecutor(4) as pool:
        for row, results in enumerate(pool.map(work, range(4))):
            assert_close(results, [expected[row].cpu()] * 8)


def test_a_call_returns_before_its_work_has_ended(gpu):
    table, x = nn.Embedding(8, 4096).cuda(), torch.randn(4096, 4096, device="cuda")
    ids = torch.zeros(4096, dtype=torch.long, device="cuda")
    ours = compiled(lambda ids: table(ids) @ x @ x @ x @ x @ x @ x @ x @ x)
    for _ in range(4):
        ours(ids)
    torch.cuda.synchronize()
    ours(ids)
    assert not torch.cuda.current_stream().query()


def test_a_write_that_is_still_queued_is_seen(gpu):
    model, x = conv_net(gpu.device)
    ours = compiled(model)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        ours(x)
        torch.cuda._sleep(200_000_000)
        model[1].bias.data.add_(1)
        assert_close(ours(x), model(x))


@pytest.mark.parametrize("freeze", [False, True])
def test_a_cuda_graph_follows_inputs_and_unless_frozen_weights(freeze, gpu, launches):
    model, x = conv_net(gpu.device)
    ours, graph = compiled(model, freeze=freeze), torch.cuda.CUDAGraph()
    ours(x)
    with torch.cuda.graph(graph):
        result = ours(x + 1) * 2
    assert ["batch_norm" in own for own in launches[1:]] == ([False] if freeze else [True, False])
    first = model[0].weight.clone()
    for weight in [first] if freeze else [first, first + 1, first]:
        x.normal_()
        model[0].weight.data.copy_(weight)
        assert_close(ours(x), model(x))
        gc.collect()
        graph.replay()
        assert_close(result, model(x + 1) * 2)
