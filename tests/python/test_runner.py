"""Contexts, plans and executions."""

import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import opsrunner
import pytest
from small_graphs import accumulator, mlp_graph, one_op, refused

RANDOM = np.random.default_rng(0)
UP, DOWN = RANDOM.integers(-3, 4, (16, 4)).astype("f"), RANDOM.integers(-3, 4, (3, 16)).astype("f")


def expected(x):
    return np.maximum(x @ UP.T, 0) @ DOWN.T


def tokens(count):
    return np.arange(4 * count, dtype="f").reshape(count, 4)


@pytest.fixture
def mlp(cpu):
    return opsrunner.OpsRunner(cpu, mlp_graph(UP, DOWN))


def test_a_plan_describes_itself_and_is_cached(cpu, mlp):
    plan = mlp.setup({"x": tokens(5)})
    assert plan.dims == {"tokens": 5}
    assert (plan.inputs, plan.states) == ([("x", "f32", (5, 4))], [])
    assert plan.outputs == [("y", "f32", (5, 3))]
    assert plan.workspace_bytes >= 5 * 16 * 4
    assert (plan.kernels[-1].path, plan.kernels[-1].op) == ("down_proj", "linear")

    cpu.reset_statistics()
    mlp.execute(mlp.setup_for({"tokens": 5}), [tokens(5)]).check()
    statistics = cpu.statistics()
    assert statistics["plans"] == {"hits": 1, "misses": 0, "evictions": 0}
    assert statistics["launches"][plan.kernels[-1].kernel] >= 1


def test_one_prepared_workspace_serves_the_callers_own_outputs(cpu, mlp):
    workspace = cpu.empty("u8", [mlp.prepare({"tokens": (1, 40)})])
    for count in (1, 17, 40):
        x, y = tokens(count), np.zeros((count, 3), "f")
        plan = mlp.setup([x], outputs=[y])
        work = mlp.execute(plan, [x], outputs={"y": y}, workspace=workspace)
        work.check()
        assert work.outputs["y"] is y
        assert np.array_equal(y, expected(x))


def test_an_output_may_have_any_strides(mlp):
    x, y = tokens(5), np.zeros((3, 5), "f").T
    mlp.execute(mlp.setup([x], outputs=[y]), [x], outputs=[y]).check()
    assert np.array_equal(y, expected(x))


def test_an_execution_reads_its_arrays_anew_at_each_launch(cpu):
    runner = accumulator(cpu)
    x, total = np.ones(3, "f"), np.zeros(3, "f")
    step = runner.setup([x]).bind([x], {"total": total})
    del runner
    assert total.tolist() == [0, 0, 0]
    step.launch()
    x[:] = [1, 2, 3]
    step.launch()
    step.check()
    assert total.tolist() == [2, 3, 4]
    assert step.outputs["y"].tolist() == [4, 6, 8]


def test_a_fault_is_raised_by_check_and_leaves_the_runner_usable(cpu):
    graph = opsrunner.Graph()
    ids = graph.input("ids", "i64", ["n"])
    graph.output("y", graph.add("embedding", [ids, graph.constant("table", UP)], "lookup"))
    runner = opsrunner.OpsRunner(cpu, graph)
    bad = [np.int64([99])]
    work = runner.execute(runner.setup(bad), bad)
    with refused("data", "lookup", "99"):
        work.check()
    with refused("data", "lookup", "99"):
        runner.run(bad)
    assert np.array_equal(runner.run([np.int64([2])])["y"], UP[2:3])


def test_wrong_arrays_are_refused_by_name(cpu, mlp):
    x = tokens(2)
    plan = mlp.setup([x])
    with refused("argument", "no input 'z'"):
        mlp.run({"z": x})
    with refused("dtype", "'x'", "f16"):
        mlp.run([x.astype("e")])
    with refused("shape", "the plan was made for"):
        mlp.execute(plan, [tokens(3)])
    with refused("argument", "no output 'z'"):
        mlp.execute(plan, [x], outputs={"z": x})
    with refused("argument", "too many outputs"):
        mlp.execute(plan, [x], outputs=[np.zeros((2, 3), "f"), x])
    with refused("argument", "the workspace has 1 bytes"):
        mlp.execute(plan, [x], workspace=cpu.empty("u8", [1]))
    with refused("argument", "neither a CUDA stream"):
        mlp.run([x], stream="fast")


def test_an_error_crosses_processes():
    error = pickle.loads(pickle.dumps(opsrunner.Error("shape", "too wide")))
    assert (type(error), error.code, str(error)) == (opsrunner.Error, "shape", "too wide")


def test_settings_take_python_values(tmp_path):
    context = opsrunner.Context(
        "cpu", fuse=False, dump=tmp_path, dump_nodes=["up_*", "relu"], cache_plans=0, trace=None
    )
    runner = opsrunner.OpsRunner(context, mlp_graph(UP, DOWN))
    assert [node.op for node in runner.setup([tokens(1)]).kernels] == ["linear", "relu", "linear"]
    runner.run([tokens(1)])
    assert context.statistics()["plans"]["hits"] == 0
    dumped = " ".join(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*"))
    assert "up_proj" in dumped and "relu" in dumped and "down_proj" not in dumped
    with refused("argument", "'fues'", "fuse"):
        opsrunner.Context("cpu", fues=False)
    with refused("argument", "heuristic"):
        opsrunner.Context("cpu", tune="hard")
    with pytest.raises(opsrunner.Error) as caught:
        opsrunner.Context("cuda:99")
    assert caught.value.code == ("library" if "libcuda.so.1" in str(caught.value) else "device")


def test_a_plugins_op_needs_no_binding_code(cpu):
    plugin = Path(os.environ.get("RUNNER_BUILD_DIR", "build"), "lib", "reverse_plugin.so")
    if not plugin.exists():
        pytest.skip("the test plugins have not been built")
    cpu.load_plugin(plugin)
    assert cpu.ops()["acme.reverse"].inputs == ["input"]
    runner = one_op(cpu, "acme.reverse", "f32", 1)
    assert runner.run([np.float32([1, 2, 3])])["y"].tolist() == [3, 2, 1]


def test_threads_share_a_runner(mlp):
    with ThreadPoolExecutor(4) as pool:
        inputs = [tokens(1 + index % 7) + index for index in range(200)]
        for x, results in zip(inputs, pool.map(lambda x: mlp.run([x]), inputs), strict=True):
            assert np.array_equal(results["y"], expected(x))


@pytest.mark.parametrize("call", ["execute", "launch"])
def test_other_threads_run_while_kernels_do(cpu, call):
    runner = one_op(cpu, "sin", "f32", 1)
    x, y = np.ones(1 << 22, "f"), np.zeros(1 << 22, "f")
    plan = runner.setup([x], outputs=[y])
    step = plan.bind([x], outputs=[y])
    seen = threading.Event()

    def work():
        for _ in range(200):
            memoryview(y).cast("B")[:] = bytes(y.nbytes)  # Unlike NumPy, this keeps the GIL.
            step.launch() if call == "launch" else runner.execute(plan, [x], outputs=[y])
            if seen.is_set():
                return

    # Only a thread that runs during the kernel can find the output partly written.
    worker = threading.Thread(target=work)
    worker.start()
    while worker.is_alive() and not seen.is_set():
        marks = memoryview(y)[:: 1 << 16].tolist()
        if any(marks) and not all(marks):
            seen.set()
        time.sleep(0.001)
    worker.join()
    assert seen.is_set()
