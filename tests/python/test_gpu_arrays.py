"""PyTorch, CuPy and JAX on a GPU. All values are small integers, so every result is exact."""

import gc

import numpy as np
import opsrunner
import pytest
import torch
from small_graphs import accumulator, mlp_graph, refused

RANDOM = np.random.default_rng(0)
UP, DOWN = (RANDOM.integers(-1, 2, shape).astype("f") for shape in ((32, 16), (8, 32)))
X, OTHER_X = RANDOM.integers(-1, 2, (2, 24, 16)).astype("f")


def expected(x):
    return np.maximum(x @ UP.T, 0) @ DOWN.T


def on_gpu(array, dtype=torch.float32):
    return torch.from_numpy(array).to("cuda", dtype)


def assert_equal(tensor, array):
    np.testing.assert_array_equal(tensor.float().cpu().numpy(), array)


def delay(stream):
    """Keeps a stream busy for about 0.1 s, so that work in the wrong order shows."""
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)


def warm_mlp(context):
    """A runner and a plan whose kernels are loaded, since loading one may wait for the GPU."""
    runner = opsrunner.OpsRunner(context, mlp_graph(on_gpu(UP), on_gpu(DOWN)))
    x = on_gpu(X)
    runner.run([x])
    plan = runner.setup([x])
    x.clone().fill_(0)
    torch.cuda.synchronize()
    return runner, plan


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_torch_goes_in_and_out_without_a_copy(gpu, dtype):
    up = on_gpu(UP, dtype)
    graph = mlp_graph(up, on_gpu(DOWN, dtype))
    assert torch.from_dlpack(graph.constants["up"]).data_ptr() == up.data_ptr()
    runner = opsrunner.OpsRunner(gpu, graph)
    x = on_gpu(X, dtype)
    y = runner.run({"x": x})["y"]
    assert (type(y), y.dtype, y.device) == (torch.Tensor, dtype, x.device)
    assert_equal(y, expected(X))

    x.copy_(on_gpu(OTHER_X))
    runner.execute(runner.setup([x]), [x], outputs=[y]).check()
    assert_equal(y, expected(OTHER_X))


def test_work_goes_on_torchs_current_stream(gpu):
    runner, plan = warm_mlp(gpu)
    x, values, side = on_gpu(X), on_gpu(OTHER_X), torch.cuda.Stream()
    step = plan.bind([x])
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        # Once before, so that no allocation is slow enough to hide a wrong order.
        runner.execute(plan, [x])
        step.launch()
        delay(side)
        x.copy_(values)
        executed = runner.execute(plan, [x]).outputs["y"]
        step.launch()
    torch.cuda.synchronize()
    assert_equal(executed, expected(OTHER_X))
    assert_equal(step.outputs["y"], expected(OTHER_X))


def test_a_given_stream_waits_for_the_producer(gpu):
    runner, plan = warm_mlp(gpu)
    x, values, side = on_gpu(X), on_gpu(OTHER_X), torch.cuda.Stream()
    delay(torch.cuda.current_stream())
    x.copy_(values)
    work = runner.execute(plan, [x], stream=side)
    work.check()
    assert_equal(work.outputs["y"], expected(OTHER_X))


class Foreign:
    """An array of a library that is known only through DLPack."""

    def __init__(self, tensor):
        self.__dlpack_device__ = tensor.__dlpack_device__
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)


@pytest.mark.parametrize("wrap", [torch.Tensor.detach, Foreign])
@pytest.mark.parametrize("default", [True, False])
def test_a_launch_on_a_given_stream_waits_for_the_producer(gpu, wrap, default):
    _, plan = warm_mlp(gpu)
    x, values, side = on_gpu(X), on_gpu(OTHER_X), torch.cuda.Stream()
    step = plan.bind([wrap(x)])
    step.launch(side)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.default_stream() if default else torch.cuda.Stream()):
        delay(torch.cuda.current_stream())
        x.copy_(values)
        step.launch(side)
    step.check()
    assert_equal(torch.from_dlpack(step.outputs["y"]), expected(OTHER_X))


def test_a_launch_waits_for_what_was_queued_before_the_binding(gpu):
    _, plan = warm_mlp(gpu)
    x, values, side = on_gpu(X), on_gpu(OTHER_X), torch.cuda.Stream()
    y, workspace = torch.empty(24, 8, device="cuda"), gpu.empty("u8", [plan.workspace_bytes])
    delay(torch.cuda.current_stream())
    x.copy_(values)
    step = plan.bind([x], None, [y], workspace)
    with torch.cuda.stream(side):
        step.launch()
    step.check()
    assert_equal(y, expected(OTHER_X))


def test_a_launch_waits_for_work_on_its_tensors_and_for_its_own_last_launch(gpu):
    runner = accumulator(gpu)
    x, total = gpu.to_device(np.ones(64, "f")), gpu.zeros("f32", [64])
    runner.run([x], [total])
    plan = runner.setup([x], [total])
    step, first, second = plan.bind([x], [total]), torch.cuda.Stream(), torch.cuda.Stream()
    # Kept, since freeing its memory would wait for the GPU.
    y, workspace = gpu.empty("f32", [64]), gpu.empty("u8", [plan.workspace_bytes])
    delay(first)
    runner.execute(plan, [x], [total], [y], workspace, first)
    step.launch(second)
    step.check()
    assert_equal(torch.from_dlpack(step.outputs["y"]), np.full(64, 6))
    delay(first)
    step.launch(first)
    step.launch(second)
    step.check()
    assert first.query()
    assert_equal(torch.from_dlpack(step.outputs["y"]), np.full(64, 10))


def test_cupy_memory_behind_torch_is_waited_for_and_kept(gpu):
    cupy = pytest.importorskip("cupy")
    runner, plan = warm_mlp(gpu)
    x, values, side = cupy.asarray(X), cupy.asarray(OTHER_X), torch.cuda.Stream()
    step = plan.bind([x])
    step.launch(side)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as own:
        delay(torch.cuda.ExternalStream(own.ptr))
        x.data.copy_from_device_async(values.data, x.nbytes, own)
        step.launch(side)
    step.check()
    np.testing.assert_array_equal(step.outputs["y"].get(), expected(OTHER_X))

    address, shared = values.data.ptr, torch.from_dlpack(values)
    with torch.cuda.stream(side):
        runner.execute(plan, [shared])  # Fills this stream's pool.
        delay(side)
        y = runner.execute(plan, [shared]).outputs["y"]
    del values, shared
    assert cupy.empty(X.shape, "f").data.ptr != address or side.query()
    side.synchronize()
    assert_equal(y, expected(OTHER_X))


@pytest.mark.parametrize("current", [True, False])
def test_what_is_dropped_outlives_its_queued_work(gpu, current):
    runner, plan = warm_mlp(gpu)
    x, side = on_gpu(X), torch.cuda.Stream()
    y, workspace = torch.empty(24, 8, device="cuda"), gpu.empty("u8", [plan.workspace_bytes])
    address = x.data_ptr()
    gc.collect()
    torch.cuda.synchronize()
    delay(side)
    with torch.cuda.stream(side if current else torch.cuda.current_stream()):
        runner.execute(plan, [x], None, [y], workspace, None if current else side.cuda_stream)
    del x, runner, plan
    # These would take the place of the input and the weights, if those had been given back.
    litter = [torch.empty(like.shape, device="cuda").fill_(7) for like in (X, UP, DOWN) * 8]
    finished_early = side.query()
    torch.cuda.synchronize()
    assert_equal(y, expected(X))
    assert finished_early or address not in [tensor.data_ptr() for tensor in litter]


def test_execute_and_launch_are_captured_by_torch(gpu):
    runner, plan = warm_mlp(gpu)
    x = on_gpu(X)
    step = plan.bind([x])
    step.launch()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = runner.execute(plan, [x]).outputs["y"]
        step.launch()
    for values in (OTHER_X, X):
        x.copy_(on_gpu(values))
        graph.replay()
        assert_equal(y, expected(values))
        assert_equal(step.outputs["y"], expected(values))


def test_a_tensor_is_a_state_beside_torch_and_is_read_after_its_work(gpu):
    runner = accumulator(gpu)
    x, total, side = torch.ones(64, device="cuda"), gpu.zeros("f32", [64]), torch.cuda.Stream()
    assert_equal(runner.run([x], [total])["y"], np.full(64, 2))
    plan = runner.setup([x], [total])
    with torch.cuda.stream(side):
        delay(side)
        for _ in range(3):
            runner.execute(plan, [x], [total])
    assert_equal(torch.from_dlpack(total), np.full(64, 4))


def test_host_arrays_go_there_and_back_in_run_alone(gpu):
    runner = opsrunner.OpsRunner(gpu, mlp_graph(UP, DOWN))
    y = runner.run([X])["y"]
    assert type(y) is np.ndarray
    np.testing.assert_array_equal(y, expected(X))
    y = runner.run([torch.from_numpy(X).pin_memory()])["y"]
    assert y.device.type == "cpu"
    assert_equal(y, expected(X))
    with refused("argument", "'x' is on cpu"):
        runner.execute(runner.setup_for({"tokens": 24}), [X])


def test_cupy_goes_in_and_out_on_its_current_stream(gpu):
    cupy = pytest.importorskip("cupy")
    runner, plan = warm_mlp(gpu)
    x, values = cupy.asarray(X), cupy.asarray(OTHER_X)
    assert cupy.from_dlpack(gpu.to_device(x)).data.ptr == x.data.ptr
    y = runner.run([x])["y"]
    assert type(y) is cupy.ndarray
    np.testing.assert_array_equal(y.get(), expected(X))

    side = cupy.cuda.Stream(non_blocking=True)
    with side:
        runner.run([x])  # Fills this stream's pool.
        delay(torch.cuda.ExternalStream(side.ptr))
        x.data.copy_from_device_async(values.data, x.nbytes, side)
        y = runner.execute(plan, [x]).outputs["y"]
    address = x.data.ptr
    del x
    assert cupy.empty(X.shape, "f").data.ptr != address or side.done
    side.synchronize()
    np.testing.assert_array_equal(y.get(), expected(OTHER_X))


def test_jax_goes_in_and_out_without_a_copy(gpu):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX with CUDA")
    runner, plan = warm_mlp(gpu)
    x = jax.device_put(X)
    assert torch.from_dlpack(gpu.to_device(x)).data_ptr() == x.unsafe_buffer_pointer()
    y = runner.run([x])["y"]
    assert isinstance(y, jax.Array) and y.devices() == x.devices()
    np.testing.assert_array_equal(np.asarray(y), expected(X))
    with refused("argument", "read-only"):
        runner.execute(plan, [x], outputs=[y])

    other = jax.device_put(OTHER_X)
    delay(torch.cuda.default_stream())
    result = runner.execute(plan, [other]).outputs["y"]
    np.testing.assert_array_equal(np.asarray(result), expected(OTHER_X))
