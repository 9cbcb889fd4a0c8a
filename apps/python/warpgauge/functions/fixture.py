"""Saves tensors as a fixture for the command-line program."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

FORMAT_VERSION = 1


def _write_tensor(group: Any, name: str, tensor: Tensor) -> None:
    tensor = tensor.detach().cpu().contiguous()
    is_bf16 = tensor.dtype == torch.bfloat16
    array = tensor.view(torch.int16).numpy().view("uint16") if is_bf16 else tensor.numpy()
    dataset = group.create_dataset(name, data=array, compression="gzip" if array.size > 1024 else None)
    if is_bf16:
        dataset.attrs["dtype"] = "bfloat16"


def _is_fixture(path: Path) -> bool:
    import h5py

    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        return "op" in file.attrs


def save_fixture(
    path: str | os.PathLike[str],
    op: str,
    inputs: Mapping[str, Tensor | None],
    outputs: Mapping[str, Tensor | None] | None = None,
    **params: float | str | None,
) -> None:
    """Writes one case. `warpgauge list OP` gives the names; tensors and parameters that are None are left out."""
    import h5py

    groups = {"inputs": inputs, "outputs": outputs or {}}
    for group_name, tensors in groups.items():
        for name, tensor in tensors.items():
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(f"{group_name}[{name!r}] must be a tensor, not {type(tensor).__name__}")
    target = Path(path).resolve()
    if target.exists() and target.stat().st_size > 0 and not _is_fixture(target):
        raise FileExistsError(f"{path} is no fixture, so it is not replaced")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".warpgauge-") as folder:
        partial = Path(folder) / "fixture.tmp"
        with h5py.File(partial, "w") as file:
            file.attrs.update({name: value for name, value in params.items() if value is not None})
            file.attrs.update(op=op, format_version=FORMAT_VERSION)
            for group_name, tensors in groups.items():
                group = file.create_group(group_name)
                for name, tensor in tensors.items():
                    if tensor is not None:
                        _write_tensor(group, name, tensor)
        partial.replace(target)
