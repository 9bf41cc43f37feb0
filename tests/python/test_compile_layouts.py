"""Through the backend, tensors lie in memory as they do in PyTorch, and so alias as they do."""

import pytest
import torch
from test_compile import assert_same, compiled
from torch import nn


def assign(y, index):
    y[index] = 2.0


#: Each writes a matrix of 4 by 3 or more.
WRITES = {
    "tril": lambda y, ids: y.tril_(),
    "cumsum": lambda y, ids: y.cumsum_(1),
    "masked_fill": lambda y, ids: y.masked_fill_((y > 0).contiguous(), 7),
    "masked_scatter": lambda y, ids: y.masked_scatter_((y > 0).T.contiguous().T, y * 2),
    "scatter": lambda y, ids: y.scatter_(0, ids[None], 7),
    "index_add": lambda y, ids: y.index_add_(0, ids, y[:2] * 2),
    "index_fill": lambda y, ids: y.index_fill_(1, ids, 7),
    "index_fill with a tensor": lambda y, ids: y.index_fill_(-1, ids[0], y.sum()),
    "addmm": lambda y, ids: y.addmm_(y @ y.T, y * 2),
    "out": lambda y, ids: torch.cumsum(y * 2, 0, out=y),
    "assigned mask": lambda y, ids: assign(y, (y > 0).contiguous()),
    "assigned rows": lambda y, ids: assign(y, ids),
    "assigned slice": lambda y, ids: assign(y, (slice(1, 3), 0)),
    "through a transpose": lambda y, ids: y.T.triu_(),
    "through a slice": lambda y, ids: y[1:].tril_(),
    "through a row": lambda y, ids: y[1].cumsum_(0),
    "through a chunk": lambda y, ids: y.chunk(2)[1].tril_(),
    "through an unsafe chunk": lambda y, ids: y.unsafe_chunk(2)[1].tril_(),
    "through an unsafe split": lambda y, ids: torch.unsafe_split(y, split_size=2, dim=0)[1].tril_(),
    "through unsafe sizes": lambda y, ids: y.unsafe_split_with_sizes([1, 3])[1].tril_(),
    "through a diagonal": lambda y, ids: y.diagonal().mul_(3),
}


def matrix(rows, is_transposed, place):
    x = torch.randn(rows, 3, device=place)
    return x.T.contiguous().T if is_transposed else x


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("name", WRITES)
def test_a_write_keeps_the_strides(name, is_transposed, device):
    def function(x, ids):
        y = x * 2
        WRITES[name](y, ids)
        return y, (y.T if is_transposed else y).view(-1) + 1

    ours = torch.compile(function, backend="opsrunner")
    assert_same(ours, function, matrix(4, is_transposed, device), torch.tensor([2, 0]).to(device))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_contiguous_copies_where_it_does_in_pytorch(mode, device):
    def function(x):
        y = (x * 2).tril_()
        y.contiguous().add_(1)
        return y

    ours = compiled(function, dynamic=True)
    with mode():
        for rows in (4, 5):
            assert_same(ours, function, matrix(rows, True, device))


def test_contiguous_copies_a_scatter_that_has_gaps(device):
    def function(x):
        y = x[::2, ::2].diagonal_scatter(x[0, :2])
        y.contiguous().add_(1)
        return y

    x = matrix(4, False, device)
    torch.testing.assert_close(compiled(function)(x), function(x))


@pytest.mark.parametrize(
    "dropout",
    [
        nn.Dropout().eval(),
        lambda y: torch.dropout(y, 0.0, True),
        lambda y: nn.functional.dropout(input=y, training=False),
    ],
    ids=["module", "no probability", "keywords"],
)
def test_an_idle_dropout_gives_its_operand(dropout, device):
    def function(x):
        y = x * 2
        dropout(y)[1:].add_(1)
        return y

    assert_same(compiled(function), function, matrix(4, False, device))


def test_a_written_input_keeps_its_strides(device):
    def function(x):
        return x.tril_().T.view(-1) * 2

    ours = matrix(4, True, device)
    theirs = ours.clone()
    torch.testing.assert_close(compiled(function)(ours), function(theirs))
    torch.testing.assert_close(ours, theirs, check_stride=True)


def test_a_decomposed_op_has_its_own_strides(device):
    def function(x):
        products = torch.baddbmm(x[None], (x @ x.T)[None], x[None])
        return products.view(-1), torch.narrow_copy(x, 0, 1, 3), x.index_fill(0, x.argmax(0), 7)

    assert_same(compiled(function), function, matrix(4, True, device))


def test_a_later_transpose_in_place_is_not_anticipated(device):
    def function(x):
        return (x * 2).t_()

    assert_same(compiled(function), function, matrix(3, False, device))


def test_layers_that_repeat_keep_their_strides(device):
    class Layer(nn.Module):
        def forward(self, x):
            y = (x.sin() * 2 + x.cos()).tril_()
            return x + y.T.view(-1).cumsum(0).view(3, 4).T

    model = nn.Sequential(Layer(), Layer(), Layer())
    assert_same(compiled(model), model, matrix(4, True, device))


def written_after(change):
    def function(x):
        y = x * 2
        view = y[1:]
        change(y)
        y.tril_()
        view.add_(1)
        return y, view

    return function


#: Each takes a matrix of 4 by 3.
PROGRAMS = {
    "a write after unsqueeze_": written_after(lambda y: y.unsqueeze_(0)),
    "a write after t_": written_after(lambda y: y.t_()),
    "an expansion that is returned as it is": lambda x: (
        (x * 0).log().unsqueeze_(0).tril_().expand(2, 4, 3).float() + 1
    ),
    "a broadcast that is returned as it is": lambda x: (
        torch.broadcast_tensors((x > 0).tril_(), x.new_ones(2, 4, 3))[0].bool() | False
    ),
    "windows that overlap": lambda x: (x * 2).tril_().unfold(0, 2, 1).float() + 1,
    "a diagonal of a slice": lambda x: x[1:].diagonal_scatter(x[0]).fill_diagonal_(5),
    "a row of a slice": lambda x: x[1:].select_scatter(x[0], 0, 1).fill_diagonal_(5),
    "a row with gaps": lambda x: x[:2, :2].select_scatter(x[3, :2], 0, 1).fill_diagonal_(5),
}


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_values_survive_the_layout(name, is_transposed, device):
    x = matrix(4, is_transposed, device)
    torch.testing.assert_close(compiled(PROGRAMS[name])(x), PROGRAMS[name](x))


def test_a_transform_is_traced_as_it_is(device):
    def function(x):
        return torch.func.jvp(lambda y: (y * 2).tril().sin(), (x,), (x,))

    x = matrix(4, True, device)
    torch.testing.assert_close(compiled(function)(x), function(x))
