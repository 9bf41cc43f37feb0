"""Exports of a seeded share of PyTorch's own operator samples, compared with eager PyTorch.

An export may be refused. One that is written must run and be right, also with special values among
its operands. `OPINFO_OPS` sets how many operators are drawn for each type, and `OPINFO_SEED` which.
"""

import math
import os
import random

import opsrunner
import pytest
import torch
from exporting import Function, load
from torch.utils import _pytree as pytree

OPS = int(os.environ.get("OPINFO_OPS", "30"))
SEED = int(os.environ.get("OPINFO_SEED", "0"))
TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3}
SPECIAL = (math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 1e-7, 89.0, -104.0, 3e4, 1e20)

#: PyTorch leaves their values open, or the order of their equal values.
UNDEFINED = {
    *("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"),
    *("argsort", "sort", "topk"),
}
OTHERWISE_ON_SPECIAL_VALUES = {
    # They convert NaN, infinities or huge values to integers, which C++ leaves undefined.
    *("byte", "char", "int", "long"),
    # PyTorch's order of computing gives NaN where the result is an infinity.
    *("std_mean", "std_mean.unbiased", "var_mean", "var_mean.unbiased", "nn.functional.batch_norm"),
    # PyTorch lets a NaN spread from a key or a value that the query does not see.
    "nn.functional.scaled_dot_product_attention",
}


class Sample:
    """An operator as a function of the tensors among its sample's arguments."""

    def __init__(self, op, sample):
        self.op = op
        arguments = (sample.input, sample.args, sample.kwargs)
        self.leaves, self.tree = pytree.tree_flatten(arguments, lambda x: type(x) is torch.Size)
        self.tensors = [x.detach() for x in self.leaves if isinstance(x, torch.Tensor)]

    def __call__(self, *tensors):
        given = iter(tensors)
        leaves = [next(given).clone() if isinstance(x, torch.Tensor) else x for x in self.leaves]
        first, args, kwargs = pytree.tree_unflatten(leaves, self.tree)
        results = pytree.tree_leaves(self.op(first, *args, **kwargs))
        return [x for x in results if isinstance(x, torch.Tensor)]

    def eager(self, tensors):
        """No results where PyTorch refuses the operands."""
        try:
            return self(*tensors)
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError):
            return []


def draw(dtype, dice):
    """One sample of each of some operators, with its name."""
    from torch.testing._internal.common_methods_invocations import op_db

    ops = [op for op in op_db if dtype in op.supported_dtypes("cpu") and op.name not in UNDEFINED]
    for op in dice.sample(ops, min(OPS, len(ops))):
        random.seed(SEED)
        torch.manual_seed(SEED)
        samples = [Sample(op, own) for own in op.sample_inputs("cpu", dtype, set_seed=False)]
        dense = [own for own in samples if {x.layout for x in own.tensors} == {torch.strided}]
        if dense:
            yield op.full_name, dice.choice(dense)


def with_special_values(x, dice):
    if not x.is_floating_point() or x.numel() == 0:
        return x
    flat = x.flatten().clone()
    for _ in range(min(1 + len(flat) // 4, 32)):
        flat[dice.randrange(len(flat))] = torch.tensor(dice.choice(SPECIAL))
    return flat.reshape(x.shape)


def is_right(found, eager, in_f64):
    """Each element must be near eager's, or near what the same operator gives in f64."""
    if (found.dtype, found.shape) != (eager.dtype, eager.shape):
        return False
    if not found.is_floating_point():
        return torch.equal(found, eager)
    tolerance = TOLERANCES[found.dtype]
    near = torch.zeros_like(found, dtype=torch.bool)
    for wanted in (eager.double(), in_f64.to(found.dtype).double()):
        usual = wanted.nan_to_num(0, 0, 0).abs().median().clamp_min(0.1).nan_to_num(1).item()
        near |= found.double().isclose(wanted, tolerance, tolerance * usual, equal_nan=True)
    return bool(near.all())


def matches(runner, sample, tensors):
    eager = sample.eager(tensors)
    if not eager:
        return True
    in_f64 = sample.eager([x.double() if x.is_floating_point() else x for x in tensors]) or eager
    found = runner.run({f"x{i}": x for i, x in enumerate(tensors)})
    return len(found) == len(eager) and all(map(is_right, found.values(), eager, in_f64))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64, torch.bool], ids=str)
def test_a_sample_is_refused_or_right(dtype, cpu, tmp_path):
    dice = random.Random(f"{SEED} {dtype}")
    exported, refused, wrong = [], [], []
    for name, sample in draw(dtype, dice):
        if not sample.eager(sample.tensors):
            continue
        inputs = {f"x{i}": x for i, x in enumerate(sample.tensors)}
        try:
            opsrunner.export(Function(sample), inputs, tmp_path)
        except opsrunner.Error as error:
            # `export` compares values too, and so refuses what a faulty translation gives.
            (wrong if "would not compute" in str(error) else refused).append(name)
            continue
        exported.append(name)
        runner = load(cpu, tmp_path)
        if not matches(runner, sample, sample.tensors):
            wrong.append(name)
        special = [with_special_values(x, dice) for x in sample.tensors]
        if name not in OTHERWISE_ON_SPECIAL_VALUES and not matches(runner, sample, special):
            wrong.append(f"{name}, on special values")
    assert not wrong
    assert len(exported) >= len(refused) / 2, f"too many are refused: {refused}"
