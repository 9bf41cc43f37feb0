"""The structure of ONNX files: names, functions, branches, external data, and bad files."""

import json
import subprocess
import sys

import numpy as np
import onnx
import opsrunner
import pytest

HEADER = '<ir_version: 9, opset_import: ["" : 23, "acme" : 1]>'
X = np.array([[1, -2, 3]], np.float32)


def save(path, source):
    onnx.save(onnx.parser.parse_model(HEADER + source), path)
    return path


def run(context, path, **inputs):
    results = opsrunner.OpsRunner(context, opsrunner.load_onnx(context, path)).run(inputs)
    return np.asarray(results["y"]).tolist()


def refusal(context, path):
    with pytest.raises(opsrunner.Error) as caught:
        opsrunner.load_onnx(context, path)
    return caught.value


def with_external_data(folder):
    """y = x @ w, with w in the file `weights`."""
    model = onnx.parser.parse_model(
        HEADER + "m (float[n, 3] x) => (float[] y) { y = MatMul(x, w) }"
    )
    weight = np.arange(300, dtype=np.float32).reshape(3, 100)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="weights")
    return folder / "m.onnx", (X @ weight).tolist()


def command(*arguments):
    words = [sys.executable, "-m", "opsrunner", *map(str, arguments), "--device", "cpu"]
    return subprocess.run(words, capture_output=True, text=True)


def test_ports_nodes_and_dimensions_keep_their_names(cpu, tmp_path):
    path = save(
        tmp_path / "net.onnx",
        """
        m (float[batch, "past + new", "?", "?", min] "in/x:0") => (float[] y) {
          ["/block/Softsign"] y = Softsign("in/x:0") }""",
    )
    graph = opsrunner.load_onnx(cpu, path)
    (port,) = graph.inputs
    assert port.name == "in/x:0"
    assert list(map(str, port.shape)) == ["batch", "past___new", "in_x_0_2", "in_x_0_3", "min_1"]
    assert [node.name for node in graph.nodes] == [
        "/block/Softsign:abs",
        "/block/Softsign:add",
        "/block/Softsign",
    ]


def test_arithmetic_on_shapes_leaves_no_node_and_the_graph_can_be_saved(cpu, tmp_path):
    path = save(
        tmp_path / "m.onnx",
        """m (float[a, b] x) => (float[] y) {
        s = Shape(x)  n = ReduceProd(s)  y = Reshape(x, n) }""",
    )
    graph = opsrunner.load_onnx(cpu, path)
    assert [node.op for node in graph.nodes] == ["reshape"]
    opsrunner.save_graph(tmp_path / "g.json", graph)
    again = opsrunner.OpsRunner(cpu, opsrunner.load_graph(cpu, tmp_path / "g.json"))
    assert again.run([X])["y"].tolist() == [1, -2, 3]


def test_another_spelling_of_a_size_does_not_make_the_heads_dynamic(cpu, tmp_path):
    path = save(
        tmp_path / "m.onnx",
        """m (float[1, 8, t] x) => (float[] y) {
        p = MaxPool<kernel_shape = [3], strides = [2]>(x)  r = Transpose<perm = [0, 2, 1]>(p)
        t = Shape<start = 2>(x)  c = Constant<value_ints = [3]>()
        two = Constant<value_ints = [2]>()
        one = Constant<value_ints = [1]>()  rest = Constant<value_ints = [-1, 4]>()
        less = Sub(t, c)  half = Div(less, two)  n = Add(half, one)
        shape = Concat<axis = 0>(n, rest)  y = Reshape(r, shape) }""",
    )
    assert opsrunner.load_onnx(cpu, path).outputs[0].shape[1] == 2
    assert np.shape(run(cpu, path, x=np.zeros((1, 8, 12), np.float32))) == (5, 2, 4)


def test_functions_take_their_callers_attributes_or_their_defaults(cpu, tmp_path):
    path = save(
        tmp_path / "m.onnx",
        """
        m (float[n, 3] x) => (float[] y) { h = acme.Twice<slope = 0.5>(x)  y = acme.Leak(h) }
        <domain: "acme", opset_import: ["" : 18, "acme" : 1]>
        Twice<slope>(a) => (c) { b = acme.Leak<slope: float = @slope>(a)  c = Add(b, b) }
        <domain: "acme", opset_import: ["" : 18]>
        Leak<slope: float = 0.25>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""",
    )
    assert run(cpu, path, x=X) == [[2, -0.5, 6]]


def test_a_branch_on_sizes_needs_no_data(cpu, tmp_path):
    source = """m (float[n, {}] x) => (float[] y) {{
        s = Shape<start = 1>(x)  three = Constant<value_int = 3>()  c = Equal(s, three)
        y = If(c) <then_branch = t () => (float[] a) {{ a = Neg(x) }},
                   else_branch = e () => (float[] b) {{ b = Abs(x) }}> }}"""
    assert run(cpu, save(tmp_path / "m.onnx", source.format(3)), x=X) == [[-1, 2, -3]]
    assert run(cpu, save(tmp_path / "m.onnx", source.format(2)), x=X[:, :2]) == [[1, 2]]
    path = save(tmp_path / "m.onnx", source.format("m"))
    runner = opsrunner.OpsRunner(cpu, opsrunner.load_onnx(cpu, path))
    assert not runner.depends_on_data
    assert np.asarray(runner.run({"x": X})["y"]).tolist() == [[-1, 2, -3]]
    assert np.asarray(runner.run({"x": X[:, :2]})["y"]).tolist() == [[1, 2]]


def test_of_branches_with_two_ranks_the_declared_one_is_taken(cpu, tmp_path):
    source = """m (float[n, 3] x) => (float[n, 3] y) {
        s = Shape<end = 1>(x)  one = Constant<value_int = 1>()  c = Equal(s, one)
        y = If(c) <then_branch = t () => (float[3] a) { a = ReduceSum<keepdims = 0>(x) },
                   else_branch = e () => (float[n, 3] b) { b = Neg(x) }> }"""
    path = save(tmp_path / "m.onnx", source)
    assert run(cpu, path, x=np.concatenate([X, X])) == [[-1, 2, -3]] * 2
    with pytest.raises(opsrunner.Error, match="another rank"):
        run(cpu, path, x=X)


def test_nodes_may_come_in_any_order_but_not_in_a_cycle(cpu, tmp_path):
    source = "m (float[n, 3] x) => (float[] y) {{ y = Neg(h)  h = Abs({}) }}"
    assert run(cpu, save(tmp_path / "m.onnx", source.format("x")), x=X) == [[-1, -2, -3]]
    assert "gives 'y'" in str(refusal(cpu, save(tmp_path / "m.onnx", source.format("y"))))


def test_a_squeeze_of_all_axes_refuses_a_size_at_which_the_rank_would_change(cpu, tmp_path):
    path = save(tmp_path / "m.onnx", "m (float[n, 3] x) => (float[] y) { y = Squeeze(x) }")
    assert run(cpu, path, x=np.zeros((2, 3), np.float32)) == [[0] * 3] * 2
    with pytest.raises(opsrunner.Error, match="it would drop axis 0 at size 1"):
        run(cpu, path, x=X)


@pytest.mark.parametrize("index", [[0, 3], [0, -4], [2, 0]])
def test_an_index_beyond_its_axis_is_a_fault(cpu, tmp_path, index):
    path = save(
        tmp_path / "m.onnx", "m (float[2, 3] x, int64[2] i) => (float[] y) { y = GatherND(x, i) }"
    )
    with pytest.raises(opsrunner.Error) as caught:
        run(cpu, path, x=np.zeros((2, 3), np.float32), i=np.array(index))
    assert caught.value.code == "data"


def test_edge_values_of_pow_sign_and_attention(cpu, tmp_path):
    path = save(tmp_path / "m.onnx", "m (int64[3] x, float[3] e) => (int64[] y) { y = Pow(x, e) }")
    assert run(cpu, path, x=np.array([3, 9, 2]), e=np.float32([20, 0.5, -1])) == [3**20, 3, 0]
    path = save(tmp_path / "m.onnx", "m (float[2] x) => (float[] y) { y = Sign(x) }")
    np.testing.assert_equal(run(cpu, path, x=np.float32([np.nan, -2])), [np.nan, -1])
    path = save(
        tmp_path / "m.onnx",
        """m (float[1, 1, 2, 1] x, bool[2, 2] seen) => (float[] y) {
        y = Attention<softcap = 2.0>(x, x, x, seen) }""",
    )
    seen = np.array([[False, False], [True, False]])
    assert run(cpu, path, x=np.ones((1, 1, 2, 1), np.float32), seen=seen) == [[[[0], [1]]]]


def test_atan2_as_pytorch_writes_it_has_an_angle_everywhere(cpu, tmp_path):
    source = """m (float[n] up, float[n] x) => (float[] y) {
        zero = Constant<value_float = 0.0>()  pi = Constant<value_float = 3.1415927>()
        slope = Div(up, x)  a = Atan(slope)  more = Add(a, pi)  less = Sub(a, pi)
        above = Greater(up, zero)  left = Less(x, zero)
        turned = Where(above, more, less)  y = Where(left, turned, a) }"""
    up, x = np.float32([0, 0, 1, -1, 2]), np.float32([0, -1, -1, -1, 0])
    assert run(cpu, save(tmp_path / "m.onnx", source), up=up, x=x) == pytest.approx(
        np.arctan2(up, x)
    )


def test_one_error_lists_every_missing_op_with_its_nodes(cpu, tmp_path):
    many = "".join(f"[n{i}] h{i} = acme.Odd(x) " for i in range(5))
    path = save(
        tmp_path / "m.onnx", f"m (float[n] x) => (float[] y) {{ {many} y = TfIdfVectorizer(x) }}"
    )
    assert str(refusal(cpu, path)).endswith(
        "these ops are not supported: TfIdfVectorizer ('TfIdfVectorizer_5'); "
        "acme.Odd ('n0', 'n1', 'n2' and 2 more)"
    )


def test_functions_that_recur_or_multiply_are_refused(cpu, tmp_path):
    def function(level, callee):
        return f"""<domain: "acme", opset_import: ["" : 18, "acme" : 1]>
            F{level}(a) => (c) {{ b = {callee}(a)  c = {callee}(b) }}"""

    main = "m (float[n] x) => (float[] y) { y = acme.F0(x) }"
    assert "nest deeper" in str(
        refusal(cpu, save(tmp_path / "m.onnx", main + function(0, "acme.F0")))
    )
    doubling = "".join(function(i, f"acme.F{i + 1}" if i < 29 else "Neg") for i in range(30))
    assert "limit of 1000000 nodes" in str(refusal(cpu, save(tmp_path / "m.onnx", main + doubling)))


def test_external_data_is_copied_and_may_lie_in_a_hubs_cache(cpu, tmp_path):
    path, expected = with_external_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "weights"):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    assert run(cpu, tmp_path / "snapshot/m.onnx", x=X) == expected
    runner = opsrunner.OpsRunner(cpu, opsrunner.load_onnx(cpu, path))
    (path.parent / "weights").write_bytes(b"short")
    assert runner.run([X])["y"].tolist() == expected
    assert "'weights' is cut short" in str(refusal(cpu, path))
    (path.parent / "weights").unlink()
    assert "weights: cannot read it: No such file" in str(refusal(cpu, path))


def test_external_data_outside_the_folder_is_refused(cpu, tmp_path):
    path, _ = with_external_data(tmp_path / "model")
    (path.parent / "weights").rename(tmp_path / "weights")
    (path.parent / "link").symlink_to(tmp_path / "weights")
    model = onnx.load(path, load_external_data=False)
    for location in ("../weights", "a/../../weights", str(tmp_path / "weights"), "link"):
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        assert "lies outside the model's folder" in str(refusal(cpu, path))


def test_files_that_are_no_whole_model_name_the_cause(cpu, tmp_path):
    path = save(tmp_path / "m.onnx", "m (float[n] x) => (float[] y) { y = Neg(x) }")
    whole = path.read_bytes()
    for length in range(whole.index(b"\x42\x04") + 1):  # As far as the opset.
        path.write_bytes(whole[:length])
        assert "cut short" in str(refusal(cpu, path))
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in str(refusal(cpu, path))
    path.write_text("<!DOCTYPE html>")
    assert "no ONNX model" in str(refusal(cpu, path))


def test_the_command_runs_a_file_with_valid_random_indices(tmp_path):
    path = save(
        tmp_path / "M.ONNX",
        """m (int64[n] x) => (float[] y) {
        w = Constant<value = float[2, 2] {1, 2, 3, 4}>()  [lookup] y = Gather(w, x) }""",
    )
    done = command(
        "run",
        path,
        "--dim",
        "n=50",
        "--random",
        1,
        "--check",
        "--dtype",
        "f16",
        "--keep",
        tmp_path / "kept",
    )
    assert done.returncode == 0, done.stderr
    assert [file.name for file in (tmp_path / "kept").iterdir()] == ["inputs.safetensors"]
    plan = json.loads(command("plan", path, "--dim", "n=5", "--json").stdout)
    assert plan["kernels"][-1]["path"] == "lookup"
    assert "has its own weights" in command("plan", path, "--weights", "w.safetensors").stderr


def test_the_command_does_not_overwrite_external_data(tmp_path):
    path, _ = with_external_data(tmp_path)
    before = (tmp_path / "weights").read_bytes()
    done = command("run", path, "--dim", "n=1", "--random", 1, "--out", tmp_path / "weights")
    assert done.returncode == 2
    assert (tmp_path / "weights").read_bytes() == before
