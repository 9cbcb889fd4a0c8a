"""Fast CUDA kernels for softmax, top-k routing, SSE and RWKV-7, under the names that their upstream projects use."""

from ._fixture import save_fixture
from ._rwkv7 import chunk_rwkv7, fused_mul_recurrent_rwkv7, fused_recurrent_rwkv7, rwkv7_with_pool
from ._softmax import softmax
from ._sparse import Bitmatrix, BitmatrixMetadata, SparseMatrix, topk
from ._sse import softmax_and_mask

__all__ = [
    "Bitmatrix",
    "BitmatrixMetadata",
    "SparseMatrix",
    "chunk_rwkv7",
    "fused_mul_recurrent_rwkv7",
    "fused_recurrent_rwkv7",
    "rwkv7_with_pool",
    "save_fixture",
    "softmax",
    "softmax_and_mask",
    "topk",
]
