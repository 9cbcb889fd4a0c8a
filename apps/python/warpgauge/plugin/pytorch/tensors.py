"""Copying and comparing tensors of any type and layout, and the device that they live on."""

import resource
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..errors import Misuse, Refusal
from ..host.arrays import blocks_of
from ..host.calling import leaves_of
from ..host.facts import program

Tensors = dict[str, Tensor]
NARROW = (torch.bfloat16, torch.float16, torch.float32)
BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
MOST_IDLE_BYTES = 1 << 30
USABLE_SHARE = 0.9


def use_stream(stream: int) -> None:
    if not torch.cuda.is_available():
        raise Refusal(f"there is a GPU, but PyTorch {torch.__version__} cannot use it")
    torch.cuda.set_stream(torch.cuda.ExternalStream(stream))


def choose_device(stream: int) -> torch.device:
    if stream:
        use_stream(stream)
        return torch.device("cuda", torch.cuda.current_device())
    # A case that is too large then raises an error, before the system ends some process for it.
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (int(USABLE_SHARE * program.memory), hard))
    return torch.device("cpu")


def memory_of(device: torch.device) -> float:
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else program.memory


def give_back_memory(device: torch.device) -> None:
    """The program allocates its buffers itself."""
    if device.type == "cuda" and torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > MOST_IDLE_BYTES:
        torch.cuda.empty_cache()


def tensors_in(tree: Any) -> Tensors:
    return {name: leaf for name, leaf in leaves_of(tree) if isinstance(leaf, Tensor)}


def as_bits(x: Tensor) -> Tensor:
    """PyTorch has few kernels for some of its types."""
    return x.resolve_conj().resolve_neg().view(BITS[x.element_size()])


def compacted(x: Tensor, like: Tensor) -> Tensor:
    """Without the repeats along the axes in which `like` is expanded."""
    for axis, stride in enumerate(like.stride()):
        x = x.narrow(axis, 0, 1) if stride == 0 and like.shape[axis] > 1 else x
    return x


def assign(target: Tensor, source: Tensor) -> None:
    """Through `data`, so that autograd does not take the write for a kernel's."""
    into, source = compacted(target.data, target), compacted(source.detach().reshape(target.shape), target)
    if into.dtype == source.dtype or {into.dtype, source.dtype} == {torch.int32, torch.uint32}:
        into, source = as_bits(into), as_bits(source)
    into.copy_(source)


def copy_of(x: Tensor, device: torch.device) -> Tensor:
    """With the same strides."""
    copy = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)
    assign(copy, x)
    return copy


def have_same_bits(one: Tensor, other: Tensor) -> bool:
    pairs = zip(blocks_of(as_bits(one)), blocks_of(as_bits(other)), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def bytes_of(x: Tensor) -> int:
    return compacted(x, x).numel() * x.element_size()


def result_names(returned: Any, taken: Mapping[str, Any]) -> dict[str, str]:
    """Names for the leaves of what a reference returns: a dict's keys, or else out, or out0, out1 and so on."""
    stem = next(stem for stem in ("out", "result", "returned") if not {stem, f"{stem}0"} & taken.keys())
    fields = getattr(returned, "_fields", None) or getattr(returned, "__match_args__", None)
    names = {}
    for path, leaf in leaves_of(returned):
        if leaf is None:
            continue
        if not isinstance(leaf, Tensor):
            raise Misuse(f"it must return tensors, but returned a {type(leaf).__name__}")
        head, dot, rest = path.partition(".")
        key = head if isinstance(returned, Mapping) else fields[int(head)] if fields else stem + head
        names[path] = key + dot + rest
    return names
