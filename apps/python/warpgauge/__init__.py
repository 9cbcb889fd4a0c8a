"""Fast CUDA kernels for softmax, top-k routing, SSE and RWKV-7, under the names that their upstream projects use."""

from importlib.util import find_spec

from . import plugin as plugin

# `plugin` must work without either.
if find_spec("._native", __name__) is None:
    _missing = "were not built: put nvcc on the path and install warpgauge again"
elif find_spec("torch") is None:
    _missing = "need PyTorch, which is not installed"
else:
    from .functions.context_parallel import build_cp_context
    from .functions.fixture import save_fixture
    from .functions.fla import patch_fla, unpatch_fla
    from .functions.invariance import batch_invariant
    from .functions.router import route, router_blocks
    from .functions.rwkv7 import chunk_rwkv7, fused_mul_recurrent_rwkv7, fused_recurrent_rwkv7, rwkv7_with_pool
    from .functions.softmax import softmax, softmax_bwd, softmax_fwd
    from .functions.sparse import Bitmatrix, BitmatrixMetadata, SparseMatrix, topk
    from .functions.sse import softmax_and_mask

__all__ = [
    "Bitmatrix",
    "BitmatrixMetadata",
    "SparseMatrix",
    "batch_invariant",
    "build_cp_context",
    "chunk_rwkv7",
    "fused_mul_recurrent_rwkv7",
    "fused_recurrent_rwkv7",
    "patch_fla",
    "route",
    "router_blocks",
    "rwkv7_with_pool",
    "save_fixture",
    "softmax",
    "softmax_and_mask",
    "softmax_bwd",
    "softmax_fwd",
    "topk",
    "unpatch_fla",
]


def __getattr__(name: str) -> object:
    if name in __all__:
        raise ImportError(f"warpgauge's kernels {_missing}")
    raise AttributeError(f"module 'warpgauge' has no attribute {name!r}")
