"""The GPU kernels' own code, on the emulator. It says nothing about speed."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from program import BUILD, ROOT, counts, is_installed, read_rows, warpgauge

PROGRAM = "tests/emulator/warpgauge-emulated"
pytestmark = pytest.mark.skipif(not (BUILD / PROGRAM).exists(), reason="this build has no CUDA")


def emulated(*arguments, **options):
    return warpgauge(*arguments, program=PROGRAM, **options)


@pytest.mark.parametrize("impl", ["tuned", "naive"])
def test_the_bundled_fixtures_pass(impl):
    files = [path for path in (ROOT / "data").iterdir() if "gpt2_logits" not in path.name]
    assert counts(emulated("validate", *files, "--impl", impl, *(["--once"] if impl == "naive" else []))) == (
        len(files),
        0,
        0,
    )


@pytest.mark.parametrize("family", ["softmax", "topk", "router", "sse"])
@pytest.mark.parametrize(("architecture", "shard"), [("sm_90", "1/4"), ("sm_86", "2/12")])
def test_part_of_the_sweep_passes(family, architecture, shard):
    sweep = ["validate", "--sweep", "--op", family, "--impl", "tuned", "--once", "--shard", shard]
    passed, failed, _ = counts(emulated(*sweep, "--as-device", architecture, "--csv", "out.csv"))
    assert passed >= 10 and failed == 0 and read_rows("out.csv")[0]["device"].endswith(f"planning as {architecture}")


def test_sieve_and_filter_keep_ties_in_order_on_rows_that_start_and_end_inside_a_vector():
    case = ["--rows", 3, "--cols", "9,50257", "--k", 9, "--values", "normal,ties,masked,some_nan", "--offset", 3]
    run = ["--lengths", "0,1", "--dtype", "bf16,fp32", "--impl", "tuned", "--variant", "sieve,filter", "--once"]
    assert counts(emulated("validate", "--op", "topk_fwd", *case, *run)) == (64, 0, 0)


def test_histograms_find_the_threshold_wherever_it_lies():
    case = ["--rows", 1, "--cols", 20000, "--k", "50,8000", "--values", "normal,ties,bits_apart,masked,some_nan,large"]
    run = ["--dtype", "fp32", "--impl", "tuned", "--variant", "bisect,sieve", "--once"]
    assert counts(emulated("validate", "--op", "topk_fwd", *case, *run)) == (24, 0, 0)


def test_a_filter_takes_any_values_or_gives_way_to_the_sieve():
    kinds = "normal,ties,bits_apart,masked,some_nan,sorted,large,zipf,mostly_masked"
    case = ["--rows", 1, "--cols", 100000, "--k", "1,2000", "--values", kinds]
    run = ["--dtype", "fp16,fp32", "--impl", "tuned", "--variant", "filter", "--once"]
    assert counts(emulated("validate", "--op", "topk_fwd", *case, *run)) == (36, 0, 0)


@pytest.mark.parametrize("cols", [40000, 40001])
@pytest.mark.parametrize("k", [50, 700])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_a_filter_fills_up_with_the_first_of_many_ties(cols, k, dtype):
    random = np.random.default_rng(0)
    x, share, col = random.standard_normal(cols), random.random(cols), np.arange(cols)
    rows = [np.where(share < 20 / cols, x, mask) for mask in (-0.0, -np.inf, np.finfo(dtype).min, 0.0)]
    rows.append(np.where(share < 0.5, -np.inf, np.finfo(dtype).min))
    rows.append(col > cols / 2)  # The row's start has none of the ties.
    rows.append(np.where(col * np.dtype(dtype).itemsize // 512 % 16 == 0, x + 9, x))  # The largest fall to one warp.
    with h5py.File("rows.h5", "w") as file:
        file.attrs.update(op="topk_fwd", k=k, apply_softmax=0)
        file["inputs/x"] = np.array(rows, dtype)
    assert counts(emulated("validate", "rows.h5", "--impl", "tuned", "--variant", "filter", "--once")) == (1, 0, 0)


def test_a_filter_reads_again_what_its_queue_has_no_room_for():
    case = ["--rows", 2, "--cols", 16000, "--k", 900, "--dtype", "bf16,fp32", "--offset", "0,1"]
    run = ["--impl", "tuned", "--variant", "filter", "--once"]
    assert counts(emulated("validate", "--op", "topk_fwd", *case, *run)) == (4, 0, 0)


def test_a_dozen_slots_serve_any_number_of_lanes():
    case = ["--rows", 37, "--cols", "12,60,504", "--k", "9,12", "--values", "normal,ties", "--dtype", "bf16,fp32"]
    run = ["--impl", "tuned", "--variant", "staged1,staged8,lanes2,lanes16,lanes32", "--once"]
    assert counts(emulated("validate", "--op", "topk_fwd", *case, *run)) == (120, 0, 0)


def test_estimated_keys_choose_what_exact_ones_do():
    """Among so many rows, some have keys closer than an estimate's error."""
    case = ["--rows", 600, "--cols", 256, "--k", 8, "--bias", 1, "--score", "sigmoid,sqrt_softplus", "--dtype", "fp32"]
    run = ["--values", "normal,bits_apart,masked,large", "--impl", "tuned", "--variant", "keyed", "--once"]
    assert counts(emulated("validate", "--op", "router_fwd", *case, *run)) == (8, 0, 0)


def test_two_warps_share_long_rows_of_the_lane_kernel():
    case = ["--rows", 41, "--cols", "252,280", "--k", "3,9", "--groups", 7, "--groups-kept", "3,7", "--bias", 1]
    run = ["--score", "softmax,sigmoid", "--values", "normal,ties", "--impl", "tuned", "--variant", "lane", "--once"]
    assert counts(emulated("validate", "--op", "router_fwd", *case, *run)) == (32, 0, 0)


def test_a_shortlist_that_ties_overfill_is_tightened():
    values = ["--values", "normal,ties,masked,some_nan", "--impl", "tuned", "--once"]
    router = ["--rows", 9, "--cols", "152,256", "--k", "3,14", "--groups", 8, "--groups-kept", "2,8", "--bias", "0,1"]
    assert counts(emulated("validate", "--op", "router_fwd", *router, *values, "--variant", "keyed")) == (64, 0, 0)
    topk = ["--rows", 9, "--cols", "33,1024", "--k", "9,32", "--dtype", "fp32", "--variant", "shortlist"]
    assert counts(emulated("validate", "--op", "topk_fwd", *topk, *values)) == (16, 0, 0)


def test_a_lane_routes_a_row_whatever_its_groups_and_values():
    case = ["--rows", 35, "--cols", "48,152", "--k", "1,7,12", "--groups", 8, "--groups-kept", "2,8", "--bias", "0,1"]
    kinds = ["--score", "softmax,sqrt_softplus", "--values", "normal,ties,bits_apart,masked,some_nan"]
    run = ["--dtype", "bf16,fp32", "--impl", "tuned", "--variant", "lane", "--once"]
    assert counts(emulated("validate", "--op", "router_fwd", *case, *kinds, *run)) == (480, 0, 0)


def test_narrow_sse_rows_share_a_warp_even_in_the_last_block():
    case = ["--batch", 1, "--tokens", 37, "--heads", 1, "--head-dim", "8,64,136", "--partitions", "4,11"]
    run = ["--impl", "tuned", "--variant", "halves,quarters,eighths", "--once"]
    assert counts(emulated("validate", "--op", "sse_bwd", *case, *run)) == (18, 0, 0)


def test_the_recurrent_kernels_pass_at_each_size():
    sizes = ["--tokens", 37, "--heads", 1, "--head-dim", "5,64,100,256", "--value-dim", "20,130", "--dtype", "fp32"]
    assert counts(emulated("validate", "--op", "rwkv7_fwd,rwkv7_dplr_bwd", *sizes, "--impl", "tuned", "--once")) == (
        16,
        0,
        0,
    )


def test_the_recurrent_backward_pass_is_exact_under_any_decay():
    values = "slow_decay,strong_decay,mixed_decay,minus_inf_decay,repeated_keys,huge_v,tiny_r"
    case = ["--tokens", 75, "--heads", 1, "--head-dim", 20, "--dtype", "fp32", "--values", values]
    assert counts(emulated("validate", "--op", "rwkv7_bwd", *case, "--impl", "tuned", "--once")) == (7, 0, 0)


def test_the_recurrent_backward_pass_takes_packed_heads_in_turns():
    case = ["--tokens", 90, "--heads", 17, "--head-dim", 8, "--sequences", 5, "--tail", 3, "--reverse", "0,1"]
    assert counts(emulated("validate", "--op", "rwkv7_bwd", *case, "--impl", "tuned", "--once")) == (2, 0, 0)


@pytest.mark.parametrize(
    "case",
    [
        "--tokens 50 --heads 1 --head-dim 64,128 --dtype bf16,fp16",
        "--tokens 70 --heads 2 --head-dim 24 --value-dim 72 --sequences 3 --tail 5 --reverse 1",
        "--tokens 70 --heads 1 --values strong_decay,minus_inf_decay,repeated_keys,huge_v,outliers",
        "--tokens 1000 --heads 1 --head-dim 16 --values trained,half_padded,fast_decay",
        "--tokens 200 --heads 3 --head-dim 16 --sequences 3 --values half_padded,outliers",
        "--tokens 50 --heads 1 --head-dim 40,128 --values mixed_decay --fp32-w 1 --dtype bf16,fp16",
        "--tokens 50 --heads 1 --head-dim 136 --value-dim 200 --values trained,mixed_decay,outliers --sequences 2",
        "--tokens 40 --heads 1 --head-dim 256 --value-dim 72 --dtype fp16 --fp32-w 1 --reverse 1",
        "--tokens 200 --heads 2 --head-dim 8 --sequences 40 --stateless 0,1",
        "--tokens 40 --heads 1 --head-dim 40,64 --as-device sm_86",
        "--tokens 40 --heads 1 --head-dim 136 --values half_padded --as-device sm_86",
    ],
)
def test_the_tensor_core_kernels_pass(case):
    run = ["--op", "rwkv7_fwd,rwkv7_bwd", *case.split(), "--impl", "chunked", "--once", "--csv", "out.csv"]
    assert counts(emulated("validate", *run))[1:] == (0, 0)
    assert all(row["kernel"].startswith(("chunked", "relay")) for row in read_rows("out.csv"))


def test_a_few_tokens_without_a_state_pass_in_every_head():
    """Among so many heads, the few sums of some cancel by chance."""
    case = ["--op", "rwkv7_fwd,rwkv7_dplr_bwd", "--batch", 1, "--heads", 150, "--tokens", "1,3", "--stateless", 1]
    assert counts(emulated("validate", *case, "--impl", "chunked", "--once")) == (4, 0, 0)


def test_a_few_tokens_in_narrow_heads_have_room_to_spare():
    case = ["--op", "rwkv7_bwd", "--batch", 1, "--heads", 300, "--head-dim", 8, "--tokens", 2, "--tolerance", 3e-3]
    assert counts(emulated("validate", *case, "--impl", "chunked", "--once")) == (1, 0, 0)


def test_a_prompt_packed_with_decoding_steps_gets_both_kernels():
    case = ["--tokens", "150,1700", "--heads", 3, "--head-dim", 8, "--sequences", 100, "--decoding", 97, "--tail", 3]
    run = ["--state-type", "fp32", "--skipped-pct", 20, "--impl", "tuned", "--once", "--csv", "out.csv"]
    assert counts(emulated("validate", "--op", "rwkv7_fwd", *case, *run)) == (2, 0, 0)
    assert {row["kernel"] for row in read_rows("out.csv")} == {"chunked_mixed"}


def test_another_gpus_plan_differs_and_an_unknown_one_is_refused():
    def kernel_as(architecture):
        case = ["--op", "softmax_fwd", "--rows", 1, "--cols", 200000, "--impl", "tuned", "--once"]
        emulated("validate", *case, "--as-device", architecture, "--csv", "out.csv")
        return read_rows("out.csv")[0]["kernel"]

    assert kernel_as("sm_86") == "two_pass" != kernel_as("sm_90")
    assert re.search("unknown --as-device 'sm_70'", emulated("validate", "--sweep", "--as-device", "sm_70", status=2))


@pytest.mark.skipif(not is_installed("torch"), reason="no PyTorch")
def test_pytorch_kernels_get_views_of_the_guarded_buffers():
    Path("mine.py").write_text(
        """
import torch
from warpgauge.plugin import kernel
@kernel("softmax_fwd")
def writes(x, y): y.copy_(x.softmax(-1))
@kernel("softmax_fwd")
def returns(x): return x.softmax(-1)
@kernel("softmax_fwd")
def scribbles(x): return x.sub_(1).softmax(-1)
"""
    )
    case = ["--rows", 3, "--cols", 50, "--in-padding", 7, "--offset", 1, "--plugin", "mine.py"]
    output = emulated("bench", "softmax_fwd", *case, "--impl", "writes,returns,scribbles", status=1)
    assert counts(output) == (2, 1, 0) and "changed its input x" in output
