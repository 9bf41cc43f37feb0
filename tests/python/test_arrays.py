"""NumPy, PyTorch and JAX on the CPU, which are also real producers for runner/dlpack.h."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import opsrunner
import pytest
import torch
from small_graphs import accumulator, one_op, refused

DTYPES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "i8": "int8",
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
    "bool": "bool",
}


@pytest.fixture(autouse=True)
def jax_on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


class OldProducer:
    """From before DLPack 1.0, and of no library that the package knows."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return (1, 0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_goes_in_and_out_of_torch_without_a_copy(cpu, dtype):
    original = torch.tensor([[0, 1, 1], [1, 0, 1]]).to(getattr(torch, DTYPES[dtype]))
    for producer in (original, OldProducer(original)):
        tensor = cpu.to_device(producer)
        assert (tensor.dtype, tensor.shape, tensor.device) == (dtype, (2, 3), "cpu")
        assert np.asarray(tensor.cpu("f32")).tolist() == [[0, 1, 1], [1, 0, 1]]
        for back in (torch.from_dlpack(tensor), torch.from_dlpack(tensor.__dlpack__())):
            assert (back.dtype, back.data_ptr()) == (original.dtype, original.data_ptr())


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.T,
        lambda a: a[1:, 1::2],
        lambda a: np.broadcast_to(a[2], (3, 6)),
        lambda a: a[::-1][:1],
    ],
)
def test_views_keep_their_strides_and_offsets(cpu, view):
    array = view(np.arange(24, dtype=np.float32).reshape(4, 6))
    back = np.from_dlpack(cpu.to_device(array))
    assert back.ctypes.data == array.ctypes.data
    assert np.array_equal(back, array)
    assert np.array_equal(one_op(cpu, "neg", "f32", 2).run([array])["y"], -array)


@pytest.mark.parametrize("make", [np.array, torch.tensor, jnp.array])
@pytest.mark.parametrize("values", [np.float32(3), np.float32([1, -2]), np.zeros((0, 3), "f")])
def test_results_are_of_the_inputs_kind(cpu, make, values):
    x = make(values)
    y = one_op(cpu, "neg", "f32", values.ndim).run({"x": x})["y"]
    assert type(y) is type(x)
    assert np.array_equal(np.asarray(y), -values)


def test_jax_shares_its_memory_both_ways(cpu):
    array = jnp.arange(6, dtype=jnp.bfloat16)
    assert np.from_dlpack(cpu.to_device(jnp.float32(array))).tolist() == [0, 1, 2, 3, 4, 5]
    assert torch.from_dlpack(cpu.to_device(array)).data_ptr() == array.unsafe_buffer_pointer()
    own = cpu.zeros("f32", [4])
    assert jax.dlpack.from_dlpack(own).unsafe_buffer_pointer() == np.asarray(own).ctypes.data


def test_what_a_library_cannot_hold_comes_back_as_a_tensor(cpu):
    x = np.float32([1.5, 2])
    graph = opsrunner.Graph()
    graph.output("y", graph.add("cast", [graph.input("x", np.float32, [2])], dtype=torch.bfloat16))
    runner = opsrunner.OpsRunner(cpu, graph)
    for given in (x, OldProducer(x), cpu.to_device(x)):
        y = runner.run([given])["y"]
        assert repr(y) == "<Tensor bf16[2] on cpu>"
        assert torch.from_dlpack(y).tolist() == [1.5, 2]
    with pytest.raises(TypeError, match=r"\.cpu\('f32'\)"):
        np.asarray(y)


def test_a_parameter_is_taken_although_it_requires_a_gradient(cpu):
    x = torch.nn.Parameter(torch.ones(2))
    assert one_op(cpu, "neg", "f32", 1).run([x])["y"].tolist() == [-1, -1]


@pytest.mark.parametrize("wrap", [lambda array: array, OldProducer])
def test_memory_lives_exactly_as_long_as_its_last_user(cpu, wrap):
    array = np.arange(3, dtype=np.float32)
    alive = weakref.ref(array)
    tensor = cpu.to_device(wrap(array))
    users = [torch.from_dlpack(tensor), tensor.__dlpack__(), tensor.__dlpack__(max_version=(1, 0))]
    del array, tensor
    while users:
        assert alive() is not None
        users.pop()
    assert alive() is None


def test_a_refused_array_is_let_go(cpu):
    array = np.zeros(3)
    alive = weakref.ref(array)
    with refused("dtype", "float64"):
        cpu.to_device(array)
    del array
    gc.collect()
    assert alive() is None


def read_only(values):
    array = np.float32(values)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("frozen", [read_only, jnp.float32])
def test_a_read_only_array_is_read_but_never_written(cpu, frozen):
    runner = accumulator(cpu)
    array, total = frozen([1, 2]), np.zeros(2, "f")
    assert np.asarray(runner.run([array], [total])["y"]).tolist() == [2, 4]
    x = np.ones(2, "f")
    for given in (array, cpu.to_device(array)):
        with refused("argument", "the state 'total'", "read-only"):
            runner.run([x], [given])
        with refused("argument", "the output 'y'", "read-only"):
            runner.execute(runner.setup([x]), [x], [total], [given])
    assert np.asarray(array).tolist() == [1, 2]
    assert not np.from_dlpack(cpu.to_device(array)).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        cpu.to_device(array).__dlpack__()


def test_an_array_that_turns_read_only_is_no_longer_written(cpu):
    runner = accumulator(cpu)
    x, total, y = np.ones((3, 4), "f")
    plan = runner.setup([x], [total], [y])
    workspace = cpu.empty("u8", [plan.workspace_bytes])
    runner.execute(plan, [x], [total], [y], workspace).check()
    total.flags.writeable = False
    with refused("argument", "read-only"):
        runner.execute(plan, [x], [total], [y], workspace)
    assert total.tolist() == [2] * 4


@pytest.mark.parametrize(
    ("array", "code", "words"),
    [
        ([1.0], "argument", "is a list"),
        (np.zeros(2), "dtype", "float64"),
        (torch.zeros(2, dtype=torch.complex64), "dtype", "complex64"),
        (torch.zeros(2, dtype=torch.float8_e5m2), "dtype", "code 12"),
        (np.zeros(2, "f")[::-1], "shape", "negative"),
        (np.zeros(2, ">f"), "argument", "byte order"),
        (np.zeros([1] * 9, "f"), "limit", "rank 9"),
        (torch.zeros(2, device="meta"), "argument", "cannot be shared"),
        (torch.zeros(2).to_sparse(), "argument", "cannot be shared"),
        (torch.ones(2, dtype=torch.complex64).conj().imag, "argument", "resolve_neg"),
    ],
)
def test_what_cannot_be_shared_is_refused_by_name(cpu, array, code, words):
    with refused(code, "the input 'x'", words):
        one_op(cpu, "neg", "f32", 1).run({"x": array})


def test_a_bare_array_is_not_taken_for_a_list_of_its_rows(cpu):
    with refused("argument", "give a dict"):
        one_op(cpu, "neg", "f32", 1).run(np.zeros((1, 2), "f"))
