"""Calling a user's module with named tensors, for inference on the CPU."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from ._aten import Drawing, plain_transformers
from ._buffers import lent_buffers, next_version
from ._eager import Reference
from ._errors import misuse, refusal
from ._nodes.values import DTYPES
from ._places import Places
from ._products import Products
from ._state import Snapshot, holds_tensors, kept_generators


def named_tensors(result: Any, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in what a module returns. Anything else in it is left out."""
    if isinstance(result, tuple) and hasattr(result, "_asdict"):
        result = result._asdict()
    elif dataclasses.is_dataclass(result) and not isinstance(result, Mapping):
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    if isinstance(result, torch.Tensor):
        yield name or "output", result
    elif isinstance(result, Mapping):
        for key, item in result.items():
            yield from named_tensors(item, f"{name}_{key}" if name else str(key))
    elif isinstance(result, list | tuple):
        for i, item in enumerate(result):
            yield from named_tensors(item, f"{name or 'output'}_{i}")


def _on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """Another object even for a tensor of the CPU, since a module may assign to `tensor.data`."""
    if tensor.is_meta or (tensor.is_cpu and type(tensor) not in (torch.Tensor, torch.nn.Parameter)):
        return tensor
    moved = tensor.detach().cpu()
    if isinstance(tensor, torch.nn.Parameter):
        moved = torch.nn.Parameter(moved, tensor.requires_grad)
    vars(moved).update(vars(tensor))
    return moved


def _check_weights(module: torch.nn.Module) -> None:
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if torch.nn.parameter.is_lazy(tensor):
            raise misuse(f"'{name}' of a lazy module holds no data yet; call the module once first")
        if tensor.is_meta:
            raise misuse(f"'{name}' is on the meta device, where weights hold no data")


class Call:
    """A module with its arguments. `examples` holds those that are tensors."""

    def __init__(
        self, module: torch.nn.Module, inputs: Mapping[str, Any], seed: str | None = None
    ) -> None:
        if not isinstance(module, torch.nn.Module):
            raise misuse(f"the module must be a torch.nn.Module, not {type(module).__name__}")
        if not isinstance(inputs, Mapping) or not all(isinstance(k, str) and k for k in inputs):
            raise misuse('the inputs must map names to tensors, as in {"x": tensor}')
        _check_weights(module)
        self.module = module
        self.places = Places(module)
        self._arguments = dict(inputs)
        self.examples = {}
        for name, given in inputs.items():
            if isinstance(given, torch.Tensor):
                if given.dtype not in DTYPES:
                    known = ", ".join(DTYPES.values())
                    raise misuse(f"the input '{name}' is {given.dtype}; the types are {known}")
                if given.is_meta or given.layout != torch.strided:
                    raise misuse(f"the input '{name}' must be a dense tensor that holds data")
                self.examples[name] = self._arguments[name] = given.detach().cpu()
            elif hasattr(given, "__array__") or holds_tensors(given):
                raise misuse(
                    f"the input '{name}' must be a torch.Tensor, not {type(given).__name__}: "
                    "the data in it would be frozen into the graph"
                )

        #: The paths of the buffers that are among the examples, since the module changes them.
        self.buffers: list[str] = []
        self._seed = seed
        if seed is not None:
            if not isinstance(seed, str) or not seed or seed in inputs:
                raise misuse(f"seed must be the name of a further input, not {seed!r}")
            self.examples[seed] = torch.tensor(0)

        signature = inspect.signature(module.forward)
        kinds = {name: parameter.kind for name, parameter in signature.parameters.items()}
        takes_any = inspect.Parameter.VAR_KEYWORD in kinds.values()
        by_name = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        self._in_order = not any(kinds.get(name) in by_name for name in inputs)
        if takes_any and inspect.Parameter.VAR_POSITIONAL not in kinds.values():
            self._in_order = False
        try:
            signature.bind(*inputs) if self._in_order else signature.bind(**inputs)
        except TypeError as error:
            known = f"{type(module).__name__}.forward({', '.join(kinds)})"
            raise misuse(f"the inputs ({', '.join(inputs)}) do not fit {known}: {error}") from None
        # transformers would otherwise fill a cache that nothing reads.
        caches = takes_any and getattr(getattr(module, "config", None), "use_cache", False)
        if not self._in_order and ("use_cache" in kinds or caches):
            self._arguments.setdefault("use_cache", False)

    def __call__(self, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        # Copies, since a module may write into its inputs.
        arguments = self._arguments | {name: tensor.clone() for name, tensor in tensors.items()}
        with (
            Drawing(arguments.pop(self._seed)) if self._seed else nullcontext(),
            lent_buffers(self.module, {path: arguments.pop(path) for path in self.buffers}),
        ):
            result = (
                self.module(*arguments.values()) if self._in_order else self.module(**arguments)
            )
            changed = {next_version(path): self.module.get_buffer(path) for path in self.buffers}
        for name, given in self._arguments.items():
            if name not in self.examples and holds_tensors(given):
                raise misuse(
                    f"{self.places.name} stores tensors in the input '{name}', a "
                    f"{type(given).__name__}, which a graph cannot do; leave that input out"
                )
        outputs: dict[str, torch.Tensor] = {}
        for name, tensor in named_tensors(result):
            if name in outputs:
                raise refusal(f"two outputs of {self.places.name} would be named '{name}'")
            outputs[name] = tensor
        if not outputs:
            raise refusal(f"{self.places.name} returns no tensor, but {type(result).__name__}")
        return outputs | changed

    def add_buffers(self, paths: Collection[str]) -> bool:
        """Makes them inputs and outputs, unless one is no buffer, or is also held elsewhere."""
        self.state.restore()
        known = dict(self.module.named_buffers())
        for path in paths:
            if path not in known or path in self.examples or known[path].dtype not in DTYPES:
                return False
            if self.state.holders(known[path]) > 1:
                return False
        self.buffers += paths
        self.examples |= {path: known[path].detach().clone() for path in paths}
        return True

    def eager(
        self,
        tensors: Mapping[str, torch.Tensor],
        is_sketch: bool = False,
        seed: int | None = None,
        afresh: bool = True,
        run: Callable[..., Mapping[str, torch.Tensor]] | None = None,
    ) -> dict[str, torch.Tensor]:
        """The reference for an export. `Products` explains a sketch, and `Reference` a `seed`.

        Unless it starts `afresh`, the module finds the state that its last run left. `run`
        makes the call, if it is given.
        """
        if afresh:
            self.state.restore()
        with (
            Reference(Products(is_sketch), seed),
            self.state.journal,
            warnings.catch_warnings(),
            torch.compiler.set_stance("force_eager"),  # `torch.cond` would compile itself.
        ):
            warnings.simplefilter("ignore")  # Such as of the variance of no elements.
            outputs = (run or self)(tensors)
        return {name: tensor.to("cpu", copy=True) for name, tensor in outputs.items()}

    @contextmanager
    def inference(self) -> Iterator[None]:
        """As after `eval()`, on the CPU, and without the private fused ops of `nn.Transformer`.

        On a GPU, PyTorch's choice of kernels would leave marks on the trace. Afterwards, the module
        and its arguments are as they were.
        """
        fixed = [given for name, given in self._arguments.items() if name not in self.examples]
        with ExitStack() as stack, kept_generators(), torch.no_grad():
            if torch.get_default_device().type != "cpu":
                stack.enter_context(torch.device("cpu"))
            original = Snapshot((self.module, fixed))
            stack.callback(original.restore)
            original.replace_tensors(_on_cpu)
            with original.journal:  # Some modules merge weights in `eval()`.
                self.module.eval()
            self.state = Snapshot((self.module, fixed))
            stack.callback(self.state.restore)
            stack.enter_context(plain_transformers())
            yield
