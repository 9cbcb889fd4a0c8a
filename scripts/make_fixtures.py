#!/usr/bin/env python3
"""Writes data/ from PyTorch in float64, so that the goldens owe nothing to the Eigen reference.

Needs torch, transformers and h5py, and downloads openai-community/gpt2.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "reference"))
import plain_torch

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "apps/python/warpgauge"))
from _fixture import save_fixture  # noqa: E402 (the package itself needs a CUDA build)

MODEL = "openai-community/gpt2"
TEXT = (
    "The ferry left before sunrise, carrying two bicycles, a crate of lemons and a surveyor who had forgotten her "
    "notebook. By the time the fog lifted she had measured the deck with a piece of string, twice, and got two "
    "different answers. The captain said that this was usual."
)
TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


class Fixture(NamedTuple):
    name: str
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    parameters: dict[str, Any] = {}


def normal(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randn(shape).to(dtype)


def gradients(outputs: list[Tensor], incoming: list[Tensor], leaves: dict[str, Tensor]) -> dict[str, Tensor]:
    found = torch.autograd.grad(outputs, list(leaves.values()), [gradient.double() for gradient in incoming])
    return {"d" + name: gradient for name, gradient in zip(leaves, found, strict=True)}


def as_leaves(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.double().requires_grad_() for name, tensor in tensors.items()}


def softmax_pair(name: str, x: Tensor, backward: bool = True) -> Iterator[Fixture]:
    y = x.double().softmax(-1).to(x.dtype)
    yield Fixture(f"softmax_fwd.{name}", {"x": x}, {"y": y})
    if backward:
        dy = normal(x.dtype, *x.shape)
        yield Fixture(
            f"softmax_bwd.{name}", {"y": y, "dy": dy}, {"dx": plain_torch.softmax_backward(y, dy).to(x.dtype)}
        )


def gpt2_fixtures() -> Iterator[Fixture]:
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids
    projections: list[Tensor] = []
    model.transformer.h[5].attn.c_attn.register_forward_hook(
        lambda _module, _inputs, output: projections.append(output)
    )
    with torch.no_grad():
        logits = model(tokens).logits[0]
    q, k, _ = projections[0].unflatten(-1, (3, model.config.n_head, -1)).permute(2, 0, 3, 1, 4)
    future = torch.ones(q.shape[-2], q.shape[-2], dtype=torch.bool).triu(1)
    scores = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(future, -torch.inf)
    yield from softmax_pair("gpt2_logits", logits[::10].bfloat16())
    yield from softmax_pair("gpt2_logits_fp32", logits[-2:], backward=False)
    yield from softmax_pair("gpt2_attention", scores.half())


def topk_fixtures(name: str, x: Tensor, k: int) -> Iterator[Fixture]:
    leaves = as_leaves({"x": x})
    values, indices = plain_torch.topk(leaves["x"], k)
    selected = torch.zeros(x.shape[0], (x.shape[1] + 31) // 32 * 32, dtype=torch.int64).scatter_(1, indices, 1)
    words = (selected.unflatten(1, (-1, 32)) << torch.arange(32)).sum(-1)
    outputs = {"y_vals": values.to(x.dtype), "y_indx": indices.short(), "bitmatrix": words}
    yield Fixture(f"topk_fwd.{name}", {"x": x}, outputs, {"k": k})
    dy = normal(x.dtype, *values.shape)
    dx = gradients([values], [dy], leaves)["dx"].to(x.dtype)
    yield Fixture(f"topk_bwd.{name}", {"x": x, "y_indx": indices.short(), "dy_vals": dy}, {"dx": dx})
    order = indices.flatten().argsort(stable=True)
    tables = {
        "col_sum": indices.flatten().bincount(minlength=x.shape[1]),
        "col_sorted_indx": order,
        "row_sorted_indx": order.argsort(),
    }
    yield Fixture(f"topk_routing.{name}", {"y_indx": indices.short()}, tables, {"n_cols": x.shape[1]})


def router_fixtures(name: str, x: Tensor, biased: bool, **parameters: Any) -> Iterator[Fixture]:
    leaves = as_leaves({"x": x})
    bias = {"bias": torch.randn(x.shape[1]) / 10} if biased else {}
    weights, ids = plain_torch.route(leaves["x"], bias=bias.get("bias"), **parameters)
    yield Fixture(f"router_fwd.{name}", {"x": x} | bias, {"weights": weights.float(), "ids": ids.int()}, parameters)
    dweights = torch.randn(weights.shape)
    yield Fixture(
        f"router_bwd.{name}",
        {"x": x, "ids": ids.int(), "dweights": dweights},
        {"dx": gradients([weights], [dweights], leaves)["dx"].to(x.dtype)},
        {key: parameters.get(key) for key in ("score", "renormalize", "scale")},
    )
    layout = {"n_cols": x.shape[1], "block": 2 * parameters["k"]}
    yield Fixture(f"router_blocks.{name}", {"ids": ids.int()}, plain_torch.router_blocks(ids, **layout), layout)


def sse_fixtures(name: str, dtype: torch.dtype, router: torch.dtype, partitions: int) -> Iterator[Fixture]:
    inputs = {key: normal(dtype, 2, 7, 3, 20 if key == "v" else 16) for key in "qkvg"}
    inputs["e"] = normal(router, 2, 7, partitions)
    leaves = as_leaves(inputs)
    p = leaves["e"].softmax(-1).to(router).double().detach().requires_grad_()
    *expanded, mask_w, mask_r = plain_torch.sse_expand(leaves["q"], leaves["k"], leaves["v"], leaves["g"], p, 2, 1)
    outputs = {f"{key}_out": tensor.to(inputs[key].dtype) for key, tensor in zip("qkvge", [*expanded, p], strict=True)}
    masks = {"mask_w": mask_w, "mask_r": mask_r}
    yield Fixture(f"sse_fwd.{name}", inputs, outputs | masks, {"num_writer": 2, "num_reader": 1})
    incoming = {"d" + key: normal(tensor.dtype, *tensor.shape) for key, tensor in outputs.items()}
    found = gradients([*expanded, p], list(incoming.values()), leaves | {"e": p})
    found["de"] = plain_torch.softmax_backward(p, found["de"])
    saved = {"q": inputs["q"], "k": inputs["k"], "e_out": outputs["e_out"]}
    yield Fixture(
        f"sse_bwd.{name}",
        saved | masks | incoming,
        {key: value.to(inputs[key[1:]].dtype) for key, value in found.items()},
    )


def rwkv7_fixtures(
    name: str, dtype: torch.dtype, keys: int, values: int, bounds: list[int], dplr: bool
) -> Iterator[Fixture]:
    shape = (1, bounds[-1], 2, keys)
    kk, gate = torch.nn.functional.normalize(torch.randn(shape), dim=-1), torch.randn(shape).sigmoid()
    inputs = {
        "r": torch.randn(shape),
        "w": -0.6065 * torch.randn(shape).sigmoid(),
        "k": torch.randn(shape),
        "v": torch.randn(*shape[:3], values),
    }
    inputs |= {"a": -kk, "b": kk * gate} if dplr else {"kk": kk, "a": gate}
    inputs = {key: tensor.to(dtype) for key, tensor in inputs.items()}
    inputs["initial_state"] = torch.randn(len(bounds) - 1, 2, keys, values)
    leaves = as_leaves(inputs)
    a, b = (leaves["a"], leaves["b"]) if dplr else (-leaves["kk"], leaves["kk"] * leaves["a"])
    pieces = [
        plain_torch.rwkv7(
            [x[:, first:last] for x in (leaves["r"], leaves["w"], leaves["k"], leaves["v"], a, b)],
            state[None],
            keys**-0.5 if dplr else 1,
        )
        for first, last, state in zip(bounds[:-1], bounds[1:], leaves["initial_state"], strict=True)
    ]
    o, final_state = torch.cat([piece[0] for piece in pieces], 1), torch.cat([piece[1] for piece in pieces])
    packing = {"cu_seqlens": torch.tensor(bounds)} if len(bounds) > 2 else {}
    op = "rwkv7_dplr" if dplr else "rwkv7"
    yield Fixture(f"{op}_fwd.{name}", inputs | packing, {"o": o.to(dtype), "final_state": final_state.float()})
    incoming = {"do": normal(dtype, *o.shape), "dfinal_state": torch.randn(final_state.shape)}
    found = gradients([o, final_state], list(incoming.values()), leaves)
    yield Fixture(
        f"{op}_bwd.{name}",
        inputs | packing | incoming,
        {key: value.to(inputs[key[1:]].dtype) for key, value in found.items()},
    )


def all_fixtures() -> Iterator[Fixture]:
    yield from gpt2_fixtures()
    torch.manual_seed(0)
    for (name, dtype), (cols, k) in zip(TYPES.items(), [(256, 8), (160, 6), (896, 16)], strict=True):
        yield from softmax_pair(name, 3 * normal(dtype, 5, 1001))
        yield from topk_fixtures(name, normal(dtype, 37, cols), k)
        yield from sse_fixtures(name, dtype, dtype, 6)
    yield from topk_fixtures("bf16_ties", torch.randint(3, (37, 128)).bfloat16(), 4)
    yield from sse_fixtures("bf16_fp32_router", torch.bfloat16, torch.float32, 4)
    yield from rwkv7_fixtures("bf16", torch.bfloat16, 64, 64, [0, 100], dplr=False)
    yield from rwkv7_fixtures("bf16_packed", torch.bfloat16, 64, 64, [0, 19, 70], dplr=True)
    yield from rwkv7_fixtures("fp16_packed", torch.float16, 40, 24, [0, 1, 9, 45], dplr=False)
    yield from rwkv7_fixtures("fp32", torch.float32, 32, 48, [0, 35], dplr=True)
    grouped = {"score": "sigmoid", "groups": 8, "groups_kept": 4, "scale": 2.5}
    yield from router_fixtures("bf16_grouped", normal(torch.bfloat16, 37, 256), True, k=8, **grouped)
    yield from router_fixtures("fp16_softmax", normal(torch.float16, 37, 60), False, k=4, renormalize=False)
    yield from router_fixtures("fp32_softplus", normal(torch.float32, 37, 384), True, k=6, score="sqrt_softplus")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "data")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    for fixture in all_fixtures():
        source = "PyTorch in float64" + (
            f", on tensors of {MODEL} (OpenAI, modified MIT licence)" if "gpt2" in fixture.name else ""
        )
        save_fixture(
            folder / f"{fixture.name}.h5",
            fixture.name.split(".")[0],
            fixture.inputs,
            fixture.outputs,
            source=source,
            **fixture.parameters,
        )
        print("wrote", fixture.name)


if __name__ == "__main__":
    main()
