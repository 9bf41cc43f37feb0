"""`export` leaves the caller's objects as they were, and freezes no state into a graph."""

import dataclasses
import random
import threading
import types

import numpy
import opsrunner
import pytest
import torch
import transformers
from export_models import OTHERS
from exporting import BATCH, Function, load, named
from torch import nn

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("filled", [False, True])
def test_a_kv_cache_is_refused_and_untouched(filled, tmp_path):
    module, ids = OTHERS["llama"].module(), torch.tensor([[5, 6, 7]])
    cache = transformers.DynamicCache()
    if filled:
        with torch.no_grad():
            module(input_ids=ids, past_key_values=cache, use_cache=True)
    keys = [layer.keys for layer in cache.layers]
    inputs = {"input_ids": ids, "past_key_values": cache, "use_cache": True}
    with pytest.raises(opsrunner.Error, match=r"'past_key_values'.* DynamicCache") as caught:
        opsrunner.export(module, inputs, tmp_path)
    assert caught.value.code == "argument"
    assert [id(layer.keys) for layer in cache.layers] == list(map(id, keys))
    assert cache.get_seq_length() == 3 * filled


@pytest.mark.parametrize(
    "kind", [types.SimpleNamespace, dataclasses.make_dataclass("Slots", ["shift"], slots=True)]
)
def test_a_tensor_deep_in_an_argument_is_refused(kind, tmp_path):
    options = {"all": [kind(shift=X)]}
    module = Function(lambda x, options: x + options["all"][0].shift)
    with pytest.raises(opsrunner.Error, match=r"'options' must be a torch\.Tensor.*frozen"):
        opsrunner.export(module, {"x": X, "options": options}, tmp_path)


def test_an_argument_that_the_module_changes_is_restored(cpu, tmp_path):
    options = {"scale": 3}
    module = Function(lambda x, options: x * options.pop("scale", 3))
    opsrunner.export(module, {"x": X, "options": options}, tmp_path, {"x": BATCH})
    assert options == {"scale": 3}
    assert torch.equal(load(cpu, tmp_path).run({"x": X})["output"], 3 * X)


class Untidy(nn.Module):
    """It changes much as it runs, but nothing on which its result depends."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4))
        self.register_buffer("seen", torch.zeros(1))
        self.lock, self.log, self.merged = threading.Lock(), types.SimpleNamespace(all=[]), False
        self.total, self.table = torch.zeros(1), None

    def train(self, mode=True):
        if not mode and not self.merged:
            self.weight.data += 1
            self.merged = True
        return super().train(mode)

    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(4)
        if not torch.compiler.is_exporting():
            self.seen += 1
            self.total.add_(1)
            torch.rand(1), random.random(), numpy.random.rand()
        self.log.all.append(x)
        return x * self.weight + self.table


@pytest.mark.parametrize("comparing", [False, True])
def test_the_module_and_the_random_generators_are_as_before(comparing, cpu, tmp_path):
    module, collected = Untidy(), []
    module.register_forward_hook(lambda _, x, y: collected.append(y))
    weight, attributes = module.weight, dict(vars(module))
    generators = torch.get_rng_state(), random.getstate(), numpy.random.get_state()[2]
    if comparing:
        assert opsrunner.compare(module, {"x": X}).first_divergence is None
    else:
        opsrunner.export(module, {"x": X}, tmp_path, {"x": BATCH})
        assert torch.equal(load(cpu, tmp_path).run({"x": X})["output"], 2 * X + torch.arange(4))
    assert list(map(id, vars(module).values())) == list(map(id, attributes.values()))
    assert module.weight is weight
    assert (weight.tolist(), module.seen.item(), module.total.item()) == ([1] * 4, 0, 0)
    assert module.log.all == collected == []
    assert torch.equal(torch.get_rng_state(), generators[0])
    assert (random.getstate(), numpy.random.get_state()[2]) == generators[1:]


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.calls, self.last, self.total = step, 0, None, torch.zeros(4)

    def forward(self, x):
        return self.step(self, x)


def counting(module, x):
    module.calls += 1
    return x * module.calls


def remembering(module, x):
    module.last = x if module.last is None else module.last + x
    return module.last


def summing(module, x):
    return module.total.add_(x[0]) + x


@pytest.mark.parametrize(
    ("step", "name"), [(counting, "calls"), (remembering, "last"), (summing, "total")]
)
def test_state_that_bears_on_the_next_call_is_refused(step, name, tmp_path):
    module = named(cell=Stateful(step))
    with pytest.raises(opsrunner.Error, match=rf"cell\.{name}\n  in cell \(Stateful\)"):
        opsrunner.export(module, {"x": X}, tmp_path)
    assert (module.cell.calls, module.cell.last, module.cell.total.tolist()) == (0, None, [0] * 4)


class Buffered(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.weight = step, nn.Parameter(torch.arange(4.0))
        self.register_buffer("a", torch.arange(16.0).view(4, 4))
        self.register_buffer("b", -torch.ones(4, 4))
        self.register_buffer("count", torch.tensor(0), persistent=False)

    def forward(self, x):
        return self.step(self, x * self.weight)


def averaging(module, x):
    module.a.lerp_(x.mean(0).expand(4, 4), 0.25)
    return x @ module.a


def assigning(module, x):
    old, module.a = module.a, module.a + x.sum()
    return old


def caching(module, x):
    module.a.index_copy_(0, module.count.view(1) % 4, x[:1])
    module.count += 1
    return module.a


def shifting(module, x):
    module.a[1:] = module.a[:-1].clone()
    module.a[0] = x[0]
    return x + module.a.sum(0)


def swapping(module, x):
    module.a, module.b = module.b, module.a
    return x @ module.a


def transposing(module, x):
    module.a.copy_(module.a.T.clone())
    return x @ module.a


@pytest.mark.parametrize("step", [averaging, assigning, caching, shifting, swapping, transposing])
def test_buffers_that_change_become_states(step, cpu, tmp_path):
    module = named(cell=Buffered(step))
    opsrunner.export(module, {"x": X}, tmp_path, {"x": BATCH})
    assert opsrunner.compare(module, {"x": X}).first_divergence is None
    runner = load(cpu, tmp_path)
    states = opsrunner.load_safetensors(cpu, tmp_path / "states.safetensors")
    assert "cell.a" in states
    for call in range(6):
        x = torch.randn(2 + call, 4)
        with torch.no_grad():
            torch.testing.assert_close(runner.run({"x": x}, states)["output"], module(x))
        for name, state in states.items():
            torch.testing.assert_close(torch.from_dlpack(state), module.get_buffer(name))


def test_a_buffer_that_grows_or_is_held_twice_is_refused(tmp_path):
    def growing(module, x):
        module.a = torch.cat([module.a, x])
        return x + module.a.sum()

    with pytest.raises(opsrunner.Error, match=r"'a'.* shape"):
        opsrunner.export(Buffered(growing), {"x": X}, tmp_path)
    module = Buffered(averaging)
    module.row = module.a[0]
    with pytest.raises(opsrunner.Error, match="changes its own tensors as it runs: a"):
        opsrunner.export(module, {"x": X}, tmp_path)


STEPS = torch.zeros(4)


def test_a_global_tensor_that_the_module_writes_is_restored(tmp_path):
    with pytest.raises(opsrunner.Error, match="changes its own tensors"):
        opsrunner.export(Function(lambda x: x + STEPS.add_(1)), {"x": X}, tmp_path)
    assert STEPS.tolist() == [0] * 4


def test_a_random_python_number_is_not_frozen(tmp_path):
    with pytest.raises(opsrunner.Error, match="would not compute what the module does"):
        opsrunner.export(Function(lambda x: x + random.random()), {"x": X}, tmp_path)


def test_a_lazy_module_is_refused_and_stays_lazy(tmp_path):
    module = nn.LazyLinear(3)
    with pytest.raises(opsrunner.Error, match="'weight' of a lazy module"):
        opsrunner.export(module, {"x": X}, tmp_path)
    assert module.has_uninitialized_params()
