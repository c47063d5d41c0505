"""Writes the files that weights.cpp reads, with numpy, torch and safetensors. Commit them after a run."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).parent / "files"

floats = [0.0, -1.5, 2.0**-24, 2.0**-14, 49152.0, float("inf"), -float("inf"), float("nan")]
tensors = {
    name: torch.tensor(floats, dtype=getattr(torch, name)) for name in ("float64", "float32", "float16", "bfloat16")
}
for name in ("int64", "int32", "int16", "int8", "uint32", "uint16", "uint8"):
    limits = torch.iinfo(getattr(torch, name))
    tensors[name] = torch.tensor([limits.min, 1, limits.max], dtype=getattr(torch, name))
tensors |= {
    "uint64": torch.tensor([0, 1, 2**63 - 1], dtype=torch.uint64),
    "bool": torch.tensor([True, False, True]),
    "scalar": torch.tensor(2.5),
    "empty": torch.zeros(0, 3),
    'größe "1"': torch.arange(6).reshape(2, 3),
}
save_file(tensors, FOLDER / "python.safetensors", {"note": "naïve\n"})

counted = np.arange(24).reshape(2, 3, 4)
for name, (array, version) in {
    "v1-f4": (counted.astype("<f4"), 1),
    "v2-f8-big-endian": (counted.astype(">f8"), 2),
    "v3-i2-big-endian-fortran": (np.asfortranarray(counted.astype(">i2")), 3),
    "f2-fortran": (np.asfortranarray(counted.astype("<f2")), 1),
    "scalar": (np.array(-7), 1),
    "empty": (np.zeros((0, 3), "u1"), 1),
    "bool": (np.array([True, False]), 1),
}.items():
    with (FOLDER / f"{name}.npy").open("wb") as file:
        np.lib.format.write_array(file, array, (version, 0))
