"""An export replaces some of PyTorch's functions for a while, and must leave no trace of that."""

import subprocess
import sys

# Only a new process has not yet filled Dynamo's tables.
EXPORT_THEN_COMPILE = """
import sys, opsrunner, torch

class Branch(torch.nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda v: v + 1, self.otherwise, (x,))

    def otherwise(self, x):
        return x - 1 if torch.compiler.is_compiling() else x + -1

opsrunner.export(Branch(), {"x": torch.ones(3)}, sys.argv[1])

def asking(x):
    pooled = torch.max_pool1d(x, 2)
    return pooled + 1 if torch.compiler.is_compiling() else pooled

result = torch.compile(asking, backend="eager", fullgraph=True)(torch.zeros(1, 1, 4))
assert result.tolist() == [[[1, 1]]]
"""


def test_torch_compile_works_after_an_export_that_used_dynamo(tmp_path):
    command = [sys.executable, "-c", EXPORT_THEN_COMPILE, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
