import pytest
import torch
import torch.distributed as dist
from device import DEVICE, assert_close, needs_gpu, needs_kernels, normal, outputs_and_gradients

import plain_torch
import warpgauge

pytestmark = needs_kernels


def check_tables(result, x, k):
    indices = plain_torch.top_columns(x, k)
    words = result.mask.storage.data.view(torch.int32)
    bits = (words[..., None] >> torch.arange(32, device=DEVICE) & 1).flatten(1)
    order = indices.flatten().argsort(stable=True)
    assert result.indx.dtype == torch.int16 and torch.equal(result.indx.long(), indices)
    assert words.stride(0) == 1 and torch.equal(bits, torch.zeros_like(bits).scatter_(1, indices, 1))
    assert torch.equal(result.mask_metadata.col_sum.long(), bits.sum(0)[: x.shape[1]])
    assert torch.equal(result.mask_metadata.col_sorted_indx.long(), order)
    assert torch.equal(result.mask_metadata.row_sorted_indx.long(), order.argsort())


def test_topk_gives_the_mask_and_the_dispatch_tables():
    x = normal(37, 100)
    check_tables(warpgauge.topk(x, 4), x, 4)
    tables = torch.compile(lambda x: warpgauge.topk(x, 4).mask_metadata.col_sum, fullgraph=True)
    assert tables(x).sum() == 37 * 4
    assert set(torch.library.opcheck(torch.ops.warpgauge.topk_routing, (warpgauge.topk(x, 4).indx, 100)).values()) == {
        "SUCCESS"
    }


def test_topk_takes_given_indices_and_a_row_count_on_the_device():
    x = normal(4, 8)
    result = warpgauge.topk(
        x, 2, False, y_indx=torch.tensor([[5, 1]] * 4).to(DEVICE), n_rows=torch.tensor(3).to(DEVICE)
    )
    assert torch.equal(result.vals[:3], x[:3, [5, 1]]) and result.indx[3].tolist() == [-1, -1]


def gather_as_rank(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    whole = normal(2 * 37, 100, dtype=torch.float32)
    mine = whole.chunk(2)[rank]
    check_tables(warpgauge.topk(mine, 3, all_gather=True), whole, 3)
    values, dx = outputs_and_gradients(lambda x: [warpgauge.topk(x, 3, all_gather=True).vals], [mine])
    want_values, want_dx = outputs_and_gradients(lambda x: plain_torch.topk(x, 3)[:1], [whole])
    assert_close([values, dx], [want_values, 2 * want_dx.chunk(2)[rank]], 1e-5)
    dist.destroy_process_group()


def test_all_gather_across_two_processes(tmp_path):
    torch.multiprocessing.spawn(gather_as_rank, (tmp_path / "store",), nprocs=2)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64])
def test_tables_take_indices_of_any_type(dtype):
    result = warpgauge.topk(normal(37, 100), 4)
    indices = result.indx.to(dtype)
    for tables in (
        warpgauge.SparseMatrix(result.vals, indices, result.mask).mask_metadata,
        torch.ops.warpgauge.topk_routing(indices, 100),
    ):
        assert all(map(torch.equal, tables, result.mask_metadata))


def test_an_index_out_of_range_does_not_wrap_into_it():
    col_sum = torch.ops.warpgauge.topk_routing(torch.tensor([[1, 2**32 + 2], [2**16 + 3, -1]], device=DEVICE), 4)[0]
    assert col_sum.tolist() == [0, 1, 0, 0]


def test_a_vocabulary_with_leading_axes_and_lengths():
    x, lengths = normal(2, 2, 50257), torch.tensor([[50257, 40000], [70, 3]], device=DEVICE)
    result = warpgauge.topk(x, 50, False, lengths=lengths, bitmatrix=False)
    want = plain_torch.top_columns(
        x.masked_fill(torch.arange(50257, device=DEVICE) >= lengths[..., None], -torch.inf), 50
    )
    want[1, 1, 3:] = -1
    assert result.indx.dtype == torch.int32 and torch.equal(result.indx.long(), want)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_wide_rows_whose_winners_bunch_or_repeat_are_selected_exactly(dtype):
    """A sample misjudges such rows: it sees too many winners, too few, or none that is finite."""
    cols, k = 163840, 300
    column, x = torch.arange(cols, device=DEVICE), normal(24, cols)
    for row, period in enumerate([16, 64, 128, 160, 320, 640, 1280, 5120]):
        x[row] += 6 * ((column + period // 2 + 8) % period < 16)
        x[row + 8, 977 * period % (cols - period) :][:period] += 6
    x[16], x[17], x[18] = x[16].sort().values, x[17].sort(descending=True).values, 1
    x[19, k // 2 :], x[20, : -2 * k], x[21, ::1000], x[22] = -torch.inf, -torch.inf, torch.inf, x[22].round()
    x = x.to(dtype)
    assert torch.equal(warpgauge.topk(x, k, False).indx.long(), plain_torch.top_columns(x, k))


def test_the_bitmatrix_has_what_vllm_reads():
    x = normal(5, 40)
    mask = warpgauge.topk(x, 2, n_rows=3).mask
    assert (mask.shape, mask.shape_max, mask.device, mask.dtype.bitwidth) == ((3, 40), [5, 40], x.device, 1)


@needs_gpu
@pytest.mark.parametrize("read_in_the_graph", [False, True])
def test_tables_follow_a_replayed_graph(read_in_the_graph):
    x = normal(37, 100)
    check_tables(warpgauge.topk(x, 4), x, 4)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = warpgauge.topk(x, 4)
        assert not read_in_the_graph or result.mask_metadata
    for _ in range(2):
        x.normal_()
        graph.replay()
        check_tables(result, x, 4)
