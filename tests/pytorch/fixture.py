"""Records what PyTorch computes in f64, for fixture.hpp to compare with.

Each other script here writes the .safetensors file of its own name. They need torch and safetensors, which the tests
themselves do not. Run one after changing it, and commit its file:

    python tests/pytorch/core.py
"""

from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors.torch import save_file

torch.set_default_dtype(torch.float64)
torch.set_num_threads(1)

STEPS = 20


def upstream(output, index):
    """The gradient that output number `index` starts with. fixture.cpp has the same formula."""
    return torch.cos(torch.arange(output.numel()) * 0.7 + index).reshape(output.shape)


class Recorder:
    """Each method records one case. Cases of one name are variants, which the same C++ function checks.

    Keyword arguments are the case's inputs: tensors, or options (numbers, strings, sequences of integers, or None for
    one that is absent). Each float tensor gets its gradient checked, unless `constant` names it.
    """

    def __init__(self):
        self.tensors = {}
        self.metadata = {}
        self._counts = Counter()

    def function(self, name, call, /, constant=(), **inputs):
        """The results of `call(**inputs)`, a tensor or a tuple of them, and the gradients of the inputs."""
        self.module(name, torch.nn.Module(), call, constant, **inputs)

    def module(self, name, module, call, /, constant=(), **inputs):
        """The same with the module's state before, its parameters' gradients, and its buffers after."""
        case = self._begin(name, module, inputs)
        leaves = {
            key: value.detach().clone().requires_grad_()
            for key, value in inputs.items()
            if torch.is_tensor(value) and value.is_floating_point() and key not in constant
        }
        results = call(**(inputs | leaves))
        outputs = [results] if torch.is_tensor(results) else list(results)
        module.zero_grad()
        sum((output * upstream(output, i)).sum() for i, output in enumerate(outputs)).backward()
        self._store(case, "out", dict(enumerate(outputs)))
        self._store(case, "grad", {key: leaf.grad for key, leaf in leaves.items()})
        self._store(case, "parameter_grad", {key: p.grad for key, p in module.named_parameters() if p.grad is not None})
        self._store(case, "after", dict(module.named_buffers()))

    def training(self, name, module, step, /, **inputs):
        """20 calls of `step(i)`, each a whole training step that returns its loss, and the module's state after."""
        case = self._begin(name, module, inputs)
        self._store(case, "out", {0: torch.stack([step(i).detach() for i in range(STEPS)])})
        self._store(case, "after", module.state_dict())

    def _begin(self, name, module, inputs):
        case = f"{name}#{self._counts[name]}"
        self._counts[name] += 1
        self._store(case, "state", module.state_dict())
        self._store(case, "in", {key: value for key, value in inputs.items() if torch.is_tensor(value)})
        options = {key: value for key, value in inputs.items() if value is not None and not torch.is_tensor(value)}
        self.metadata[case] = " ".join(f"{key}={_as_text(value)}" for key, value in options.items())
        return case

    def _store(self, case, part, tensors):
        for key, value in tensors.items():
            self.tensors[f"{case}/{part}/{key}"] = value.detach().clone(memory_format=torch.contiguous_format)


def _as_text(value):
    if isinstance(value, list | tuple):
        return ",".join(map(_as_text, value))
    return str(int(value) if isinstance(value, bool) else value)


@contextmanager
def recording(script):
    """Gives a Recorder, and then saves it beside `script`."""
    torch.manual_seed(0)
    recorder = Recorder()
    yield recorder
    path = Path(script).with_suffix(".safetensors")
    save_file(recorder.tensors, path, recorder.metadata)
    print(f"{path}: {len(recorder.metadata)} cases from PyTorch {torch.__version__}, {path.stat().st_size:,} bytes")
