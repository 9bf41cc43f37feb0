"""Calling a user's module with named tensors, for inference on the CPU."""

import copy
import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from ._errors import misuse, refusal
from ._ir.values import DTYPES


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


def _on_cpu(module: torch.nn.Module) -> torch.nn.Module:
    """On a GPU, PyTorch's choice of kernels would leave marks on the trace."""
    copies = {}
    for part in module.modules():
        for held in (*part.parameters(False), *part.buffers(False), *vars(part).values()):
            if not isinstance(held, torch.Tensor) or id(held) in copies:
                continue
            if held.is_meta:
                raise misuse("the module has weights on the meta device, which hold no data")
            moved = held.detach().cpu()
            is_parameter = isinstance(held, torch.nn.Parameter)
            copies[id(held)] = torch.nn.Parameter(moved, False) if is_parameter else moved
    if all(held.is_cpu for held in (*module.parameters(), *module.buffers())):
        return module
    return copy.deepcopy(module, copies)


class Call:
    """A module with its arguments. `examples` holds those that are tensors."""

    def __init__(self, module: torch.nn.Module, inputs: Mapping[str, Any]) -> None:
        if not isinstance(module, torch.nn.Module):
            raise misuse(f"the module must be a torch.nn.Module, not {type(module).__name__}")
        if not isinstance(inputs, Mapping) or not all(isinstance(k, str) and k for k in inputs):
            raise misuse('the inputs must map names to tensors, as in {"x": tensor}')
        self.module = _on_cpu(module)
        self._arguments = dict(inputs)
        self.examples = {}
        for name, given in inputs.items():
            if isinstance(given, torch.Tensor):
                if given.dtype not in DTYPES:
                    known = ", ".join(names[0] for names in DTYPES.values())
                    raise misuse(f"the input '{name}' is {given.dtype}; the types are {known}")
                self.examples[name] = given.detach().cpu()
            elif hasattr(given, "__array__") or any(named_tensors(given)):
                kind = type(given).__name__
                raise misuse(f"the input '{name}' must be a torch.Tensor, not {kind}")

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
        result = self.module(*arguments.values()) if self._in_order else self.module(**arguments)
        outputs: dict[str, torch.Tensor] = {}
        for name, tensor in named_tensors(result):
            if name in outputs:
                raise refusal(f"two of the module's outputs would be named '{name}'")
            outputs[name] = tensor
        if not outputs:
            raise refusal(f"the module returns no tensor, but {type(result).__name__}")
        return outputs

    @contextmanager
    def inference(self) -> Iterator[None]:
        """As after `eval()`, and without the private fused ops of `nn.Transformer`."""
        modes = [(part, part.training) for part in self.module.modules()]
        fast_path = torch.backends.mha.get_fastpath_enabled()
        try:
            self.module.eval()
            torch.backends.mha.set_fastpath_enabled(False)
            with torch.no_grad():
                yield
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_path)
            for part, training in modes:
                part.training = training
