"""JAX without x64 takes i64 as int32. A value that does not fit must not get through."""

import numpy as np
import opsrunner
import pytest
from small_graphs import refused

jax = pytest.importorskip("jax")


@pytest.fixture(params=["cpu", "gpu"])
def placed(request):
    """A runner of i64(x) * 2**31, and a function that makes JAX arrays on its device."""
    context = request.getfixturevalue(request.param)
    if request.param == "gpu" and jax.default_backend() != "gpu":
        pytest.skip("needs JAX with CUDA")
    graph = opsrunner.Graph()
    wide = graph.add("cast", [graph.input("x", "i32", ["n"])], dtype="i64")
    graph.output("y", graph.add("mul", [wide, 2**31]))
    device = jax.devices(request.param)[0]
    return opsrunner.OpsRunner(context, graph), lambda x: jax.device_put(np.int32(x), device)


@pytest.mark.parametrize("value", [4, 1, -2])
def test_a_result_that_does_not_fit_is_an_error_by_every_route(placed, value):
    runner, array = placed
    x = array([0, value])
    plan = runner.setup([x])
    step = plan.bind([x])
    step.launch()
    y = step.outputs["y"]
    for route in (
        lambda: runner.run([x]),
        lambda: runner.execute(plan, [x]),
        lambda: jax.numpy.from_dlpack(y),
        lambda: jax.numpy.asarray(y.cpu()),
        lambda: jax.numpy.array(y.cpu()),
    ):
        with refused("dtype", str(value * 2**31), "jax_enable_x64"):
            route()
    assert np.asarray(y.cpu()).tolist() == [0, value * 2**31]


def test_values_that_fit_pass_and_so_does_everything_under_x64(placed):
    runner, array = placed
    assert runner.run([array([0, -1])])["y"].tolist() == [0, -(2**31)]
    assert runner.run([array([])])["y"].shape == (0,)
    with jax.enable_x64():
        assert runner.run([array([4])])["y"].tolist() == [2**33]
