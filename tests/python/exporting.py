"""What the tests of `export` and `compare` share."""

import collections
import json
import math

import opsrunner
import torch

BATCH = {0: "batch"}
TEXT = {0: "batch", 1: "tokens"}


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def named(**parts):
    return torch.nn.Sequential(collections.OrderedDict(parts))


def randomised(module):
    """Fresh modules have zero biases, unit norms and tiny layer scales, which would hide errors."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
            learnt = isinstance(tensor, torch.nn.Parameter)
            noise = torch.randn(tensor.shape, generator=generator)
            if name.endswith("running_mean") or (learnt and name.endswith("bias")):
                tensor.copy_(0.1 * noise)
            elif name.endswith("running_var") or (learnt and tensor.squeeze().dim() <= 1):
                tensor.copy_((0.2 * noise).exp())
            elif learnt:
                # With the gain that carries an image through a deep stack of ReLUs.
                tensor.copy_(
                    noise * math.sqrt((1.6 if tensor.dim() == 4 else 1) / tensor[0].numel())
                )
    return module.eval()


def load(context, folder, dtype=None):
    graph = opsrunner.load_graph(
        context, folder / "graph.json", folder / "weights.safetensors", dtype
    )
    return opsrunner.OpsRunner(context, graph)


def nodes(folder):
    return json.loads((folder / "graph.json").read_text())["nodes"]


def error(found, wanted):
    assert found.shape == wanted.shape
    wanted = wanted.cpu().double()
    return float((found.cpu().double() - wanted).norm() / wanted.norm())


def expected(module, inputs):
    """PyTorch's outputs, under the names that an export should give them."""
    with torch.no_grad():
        result = module(**inputs)
    if isinstance(result, torch.Tensor):
        return {"output": result}
    return {name: x for name, x in result.items() if isinstance(x, torch.Tensor)}
