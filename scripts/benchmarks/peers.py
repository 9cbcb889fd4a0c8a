"""Other libraries' kernels, as a plug-in. One that is not installed is skipped.

WARPGAUGE_SSE_MODULE names a Python file with SSE's own Triton kernels.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from warpgauge.plugin import Skip, kernel

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "reference"))
import plain_torch

Function = Callable[..., Any]
Tensors = Sequence[Tensor]


def imported(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Skip(f"missing: {error}") from None


def in_pytorch(op: str, omits: Sequence[str] = ()) -> Callable[[Function], Function]:
    """Declares a function twice: as it is, and compiled."""

    def declare(function: Function) -> Function:
        kernel(op, name="pytorch", omits=omits)(function)
        kernel(op, name="torch_compile", omits=omits)(torch.compile(function, dynamic=False))
        return function

    return declare


@in_pytorch("softmax_fwd")
def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


@in_pytorch("softmax_bwd")
def softmax_backward(y: Tensor, dy: Tensor) -> Tensor:
    return torch._softmax_backward_data(dy, y, -1, y.dtype)


@kernel("softmax_fwd", name="liger")
def liger_softmax(x: Tensor) -> Tensor:
    return imported("liger_kernel.ops.softmax")._softmax_forward(x)[0]


@kernel("softmax_bwd", name="liger", setup=True)
def liger_softmax_backward(y: Tensor, dy: Tensor) -> Function:
    liger = imported("liger_kernel.ops.softmax")
    return partial(liger._softmax_backward, dy, y, *liger._softmax_forward(y)[1:])


def quack_for(rows: Tensor) -> ModuleType:
    if rows.shape[1] * rows.element_size() % 16:
        raise Skip("it takes only rows of whole 16-byte vectors")
    return imported("quack.softmax")


@kernel("softmax_fwd", name="quack")
def quack_softmax(x: Tensor) -> Tensor:
    return quack_for(x).softmax_fwd(x)


@kernel("softmax_bwd", name="quack")
def quack_softmax_backward(y: Tensor, dy: Tensor) -> Tensor:
    return quack_for(y).softmax_bwd(dy, y)


@in_pytorch("topk_fwd", omits=["bitmatrix"])
def topk(x: Tensor, k: int, apply_softmax: bool = True) -> Tensors:
    values, columns = x.topk(k, sorted=False)
    return values.softmax(-1) if apply_softmax else values, columns


@in_pytorch("topk_bwd")
def topk_backward(x: Tensor, y_indx: Tensor, dy_vals: Tensor, apply_softmax: bool = True) -> Tensor:
    columns = y_indx.long()
    if apply_softmax:
        y = x.gather(1, columns).softmax(-1, torch.float32)
        dy_vals = torch._softmax_backward_data(dy_vals.float(), y, -1, y.dtype).to(x.dtype)
    return torch.zeros_like(x).scatter_(1, columns, dy_vals)


@kernel("topk_fwd", name="triton_kernels", omits=["bitmatrix"])
def triton_topk(x: Tensor, k: int, apply_softmax: bool = True) -> Tensors:
    """Its `topk` would also build the dispatch tables. Its bitmatrix is timed, but not checked."""
    if k not in (1, 2, 4, 8, 16, 32):
        raise Skip("it compiles only if k is a power of two up to 32")
    return imported("triton_kernels.topk").topk_forward(x, k, apply_softmax)[:2]


@kernel("topk_bwd", name="triton_kernels")
def triton_topk_backward(x: Tensor, y_indx: Tensor, dy_vals: Tensor, apply_softmax: bool = True) -> Tensor:
    if y_indx.shape[1].bit_count() != 1:
        raise Skip("it compiles only if k is a power of two")
    return imported("triton_kernels.topk").topk_backward(x, y_indx, dy_vals, y_indx.shape[1], None, apply_softmax)


@in_pytorch("router_fwd")
def route(
    x: Tensor,
    k: int,
    bias: Tensor | None = None,
    score: str = "softmax",
    groups: int = 1,
    groups_kept: int | None = None,
    renormalize: bool = True,
    scale: float = 1,
) -> Tensors:
    scores = plain_torch.SCORES[score](x.float())
    keys = scores if bias is None else scores + bias
    if groups_kept not in (None, groups):
        grouped = keys.unflatten(1, (groups, -1))
        best = grouped.topk(1 if bias is None else 2).values.sum(-1).topk(groups_kept, sorted=False).indices
        stays = torch.zeros_like(grouped[..., 0], dtype=torch.bool).scatter_(1, best, True)
        keys = grouped.where(stays[..., None], -torch.inf).flatten(1)
    ids = keys.topk(k).indices
    weights = scores.gather(1, ids)
    return scale * (weights / (weights.sum(-1, keepdim=True) + 1e-20) if renormalize else weights), ids


@in_pytorch("sse_fwd")
def sse(q: Tensor, k: Tensor, v: Tensor, g: Tensor, e: Tensor, num_writer: int, num_reader: int) -> Tensors:
    p = e.softmax(-1)
    *expanded, mask_w, mask_r = plain_torch.sse_expand(q, k, v, g, p, num_writer, num_reader)
    return *expanded, p, mask_w, mask_r


@in_pytorch("sse_bwd")
def sse_backward(q: Tensor, k: Tensor, e_out: Tensor, mask_w: Tensor, mask_r: Tensor, **incoming: Tensor) -> Tensors:
    dq, dk, dv, dg = (incoming[f"d{name}_out"].unflatten(2, (e_out.shape[2], -1)) for name in "qkvg")
    pairs = ((dq, e_out * mask_r), (dk, e_out * mask_w), (dv, mask_w), (dg, mask_w))
    reads, writes = ((d * x[:, :, None]).sum((3, 4), dtype=torch.float32) for d, x in ((dq, q), (dk, k)))
    dp = incoming["de_out"] + reads * mask_r + writes * mask_w
    de = torch._softmax_backward_data(dp, e_out.float(), -1, dp.dtype).to(e_out.dtype)
    return *((d * weights.to(d.dtype)[..., None, None]).sum(2) for d, weights in pairs), de


@cache
def sse_module() -> ModuleType:
    path = os.environ.get("WARPGAUGE_SSE_MODULE")
    if not path:
        raise Skip("missing: no SSE module was given")
    loader = importlib.machinery.SourceFileLoader("sse_peer", path)
    module = sys.modules[loader.name] = importlib.util.module_from_spec(
        importlib.machinery.ModuleSpec(loader.name, loader)
    )
    loader.exec_module(module)
    return module


@kernel("sse_fwd", name="sse_triton")
def triton_sse(q: Tensor, k: Tensor, v: Tensor, g: Tensor, e: Tensor, num_writer: int, num_reader: int) -> Tensors:
    return sse_module().softmax_and_mask(q, k, v, g, e, num_writer, num_reader)


@kernel("sse_bwd", name="sse_triton", setup=True)
def triton_sse_backward(
    q: Tensor, k: Tensor, e_out: Tensor, mask_w: Tensor, mask_r: Tensor, **incoming: Tensor
) -> Function:
    v, g = (incoming[name].new_zeros(*q.shape[:3], incoming[name].shape[3]) for name in ("dv_out", "dg_out"))
    context = SimpleNamespace(
        saved_tensors=(q, k, v, g, e_out, mask_w, mask_r),
        num_writer=int(mask_w[0, 0].sum()),
        num_reader=int(mask_r[0, 0].sum()),
    )
    gradients = [incoming[f"d{name}_out"] for name in "qkvge"]
    return lambda: sse_module().SoftmaxAndMask.backward(context, *gradients, None, None)[:5]


@in_pytorch("rwkv7_fwd")
def rwkv7_step(
    r: Tensor, w: Tensor, k: Tensor, v: Tensor, kk: Tensor, a: Tensor, initial_state: Tensor, T: int
) -> Tensors:
    if T != 1:
        raise Skip("plain PyTorch runs RWKV-7 only for decoding")
    o, state = plain_torch.rwkv7([x.float() for x in (r, w, k, v, -kk, kk.float() * a)], initial_state, 1)
    return o.to(v.dtype), state


def fla_tilelang(r: Tensor, w: Tensor, **given: Any) -> Tensors:
    """Called directly, since `chunk_rwkv7` would fall back to Triton without a word."""
    if not r.shape[3] == given["v"].shape[3] in (64, 128):
        raise Skip("it takes heads of 64 or 128")
    imported("tilelang")
    backend = imported("fla.ops.generalized_delta_rule.dplr.backends.tilelang.chunk")
    return backend.chunk_dplr_delta_rule_tilelang(q=r, gk=w, **given)


def fla_rwkv7(function: str | Function, given: dict[str, Any], **options: Any) -> Tensors:
    if given.pop("reverse", False) or "slots" in given or "initial_state" not in given:
        raise Skip("this peer takes states, and neither `reverse` nor a pool")
    scale = given.pop("scale", 1.0 if "kk" in given else given["r"].shape[3] ** -0.5)
    call = getattr(imported("fla.ops.rwkv7"), function) if isinstance(function, str) else function
    return call(**given, scale=scale, output_final_state=True, **options)


def declare_fla(op: str, name: str, function: str | Function, **options: Any) -> None:
    kernel(op, name=name)(lambda **given: fla_rwkv7(function, given, **options))


def declare_fla_chunks(name: str, function: str | Function, **options: Any) -> None:
    declare_fla("rwkv7_dplr_fwd", name, function, **options)

    @kernel("rwkv7_dplr_bwd", name=name, setup=True)
    def set_up(do: Tensor, dfinal_state: Tensor, **given: Any) -> Function:
        """It saves only its inputs, so one forward call serves whatever values they are given later."""
        leaves = {key: given[key].requires_grad_() for key in (*"rwkvab", "initial_state") if key in given}
        outputs = fla_rwkv7(function, given, **options)
        return partial(torch.autograd.grad, outputs, list(leaves.values()), (do, dfinal_state), retain_graph=True)


declare_fla("rwkv7_fwd", "fla_recurrent", "fused_mul_recurrent_rwkv7")
declare_fla("rwkv7_dplr_fwd", "fla_recurrent", "fused_recurrent_rwkv7")
declare_fla_chunks("fla_chunk", "chunk_rwkv7")
# A promised bound on the decay lets these use longer chunks and more tensor-core code.
declare_fla_chunks("fla_chunk_bounded", "chunk_rwkv7", lower_bound=-0.61)
declare_fla_chunks("fla_tilelang", fla_tilelang, lower_bound=-0.61, chunk_size=32)
