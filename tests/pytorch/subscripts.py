"""Subscripts with index tensors, by NumPy's rules. subscripts_test.cpp has the same list, and checks them."""

import numpy as np
import torch
from fixture import recording


def subscripts(rows, grid, flags, plane):
    s = np.s_
    return [
        s[rows],
        s[:, rows],
        s[rows, rows],
        s[rows, :, grid],
        s[:, rows, grid],
        s[1, :, rows],
        s[:, 1, rows],
        s[rows, ..., 0],
        s[:, rows, None, rows],
        s[::-1, grid, 3:0:-2],
        s[flags],
        s[:, plane],
        s[flags, :, rows[:2]],
        s[..., -5:-100:-1],
    ]


def read_and_written(x, values, number, **indices):
    """NumPy says which elements are meant, and PyTorch gives the gradients."""
    subscript = subscripts(**{name: index.numpy() for name, index in indices.items()})[number]
    places = np.arange(x.numel()).reshape(x.shape)
    picked = places[subscript].copy()
    places[subscript] = x.numel() + np.arange(picked.size).reshape(picked.shape) % values.numel()
    return x.flatten()[torch.tensor(picked)], torch.cat([x.flatten(), values])[torch.tensor(places)]


with recording(__file__) as record:
    indices = {
        "rows": torch.tensor([2, -1, 0]),
        "grid": torch.tensor([[0, 1, 1], [-2, 3, 0]]),
        "flags": torch.tensor([True, False, True]),
        "plane": torch.rand(4, 5) < 0.4,
    }
    for number in range(len(subscripts(**indices))):
        record.function(
            "subscript", read_and_written, x=torch.randn(3, 4, 5), values=torch.randn(7), number=number, **indices
        )
