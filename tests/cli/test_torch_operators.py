"""Operators whose reference is PyTorch. They run on the CPU here, and on the GPU from tests/gpu."""

import os
import re
import shlex
import textwrap
from functools import partial
from pathlib import Path

import h5py
import program
import pytest
from program import counts, is_installed, read_rows, statuses

pytestmark = pytest.mark.skipif(not is_installed("torch"), reason="no PyTorch")
ON_GPU = bool(os.environ.get("WARPGAUGE_TEST_GPU"))
warpgauge, rows_of = (partial(function, gpu=ON_GPU) for function in (program.warpgauge, program.rows_of))

HEADER = """
import functools
import torch
from warpgauge.plugin import kernel, operator
kernel = functools.partial(kernel, device="any")
"""
GEMM = """
def matrices(m=48, n=40, k=80, dtype=torch.bfloat16):
    return dict(a=torch.randn(m, k, dtype=dtype), b=torch.randn(n, k, dtype=dtype).T)

@operator(example=matrices, cases=["m=128 n=128 k=64"], backward=True, constant=["b"])
def gemm(a, b):
    return a @ b
"""


def write(*sources):
    Path("mine.py").write_text(HEADER + "".join(map(textwrap.dedent, sources)))
    return ["--plugin", "mine.py"]


def assert_named_verdicts(rows):
    named = {name: status for name, status in statuses(rows).items() if name.startswith(("right", "wrong"))}
    assert named and named == {name: "pass" if name.startswith("right") else "fail" for name in named}, rows


def test_kernels_configs_and_set_up_are_checked_and_timed():
    mine = write(
        GEMM,
        """
        @kernel("gemm", configs={"BLOCK": [16, 48], "twice": [False, True]})
        def blocked(a, b, out, k, BLOCK, twice):
            assert b.stride() == (1, k)
            for _ in range(1 + 20 * twice):
                out.copy_(a[:, : k // BLOCK * BLOCK] @ b[: k // BLOCK * BLOCK])
        @kernel("gemm", setup=True)
        def repacks(a, b):
            packed = b.contiguous()
            return lambda: a @ packed
        @kernel("gemm", setup=True)
        def repacks_what_changes(a, b):
            packed = a.clone()
            return lambda: packed @ b
        """,
    )
    output = warpgauge("bench", "gemm", *mine, "--variant", "all", "--csv", "out.csv", status=1)
    rows = {row["impl"]: row for row in read_rows("out.csv")}
    assert [name for name, row in rows.items() if row["status"] == "fail"] == [
        "blocked:BLOCK=48/twice=False",
        "blocked:BLOCK=48/twice=True",
        "repacks_what_changes",
    ]
    assert re.search("fastest right variant: .* blocked:BLOCK=16/twice=False", output)
    assert (rows["pytorch"]["vs_pytorch"], rows["pytorch"]["case"]) == ("1", "m=128 n=128 k=64")
    repacks = rows["repacks"]
    assert int(repacks["bytes"]) == 2 * (2 * 128 * 64 + 128 * 128) and repacks["checked"].endswith("in float64")
    assert float(repacks["tflop_per_s"]) == pytest.approx(
        2 * 128 * 128 * 64 / float(repacks["time_us"]) / 1e6, rel=0.01
    )
    assert counts(warpgauge(*shlex.split(re.search("replay: (.*)", output)[1])[1:], status=1)) == (0, 1, 0)


def test_only_the_backward_pass_of_differentiable_kernels_is_judged_and_timed():
    mine = write(
        GEMM,
        """
        import time
        class Doubled(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x.clone())
            backward = staticmethod(lambda context, dy: 2 * dy)
        @kernel("gemm")
        def right_but_slow_forwards(a, b): return time.sleep(0.02) or a @ b
        @kernel("gemm")
        def wrong_backwards(a, b): return Doubled.apply(a) @ b
        @kernel("gemm")
        def detached(a, b): return (a @ b).detach()
        @kernel("gemm")
        def writes(a, b, out): out.copy_(a @ b)
        @kernel("gemm_bwd")
        def right_by_hand(a, b, dout): return dout @ b.T, a.T @ dout
        @kernel("gemm_bwd")
        def right_by_autograd(a, b, dout):
            leaves = [x.detach().requires_grad_() for x in (a, b)]
            return torch.autograd.grad(leaves[0].float() @ leaves[1].float(), leaves, dout.float())
        """,
    )
    rows = rows_of("bench", "gemm_bwd", *mine, status=1)
    assert_named_verdicts(rows)
    assert (
        rows["detached"]["status"] == rows["writes"]["status"] == "skipped"
        and "da[" in rows["wrong_backwards"]["detail"]
    )
    slow = rows["right_but_slow_forwards"]
    assert float(slow["time_us"]) < 15_000
    assert float(slow["tflop_per_s"]) == pytest.approx(4 * 128 * 128 * 64 / float(slow["time_us"]) / 1e6, rel=0.01)


@pytest.mark.parametrize(("tolerance", "status"), [({}, "pass"), ({"out": 2e-5}, "pass"), ({"out": 1e-6}, "fail")])
def test_large_values_widen_the_tolerance_unless_the_operator_narrowed_it(tolerance, status):
    mine = write(
        f"""
        @operator(example=lambda n=20000: dict(x=torch.randn(n)), tolerance={tolerance})
        def doubled(x): return 2 * x
        @kernel("doubled")
        def nearly(x): return 2.0001 * x
        """
    )
    rows = rows_of("validate", "--op", "doubled", "--values", "large", *mine, status=int(status == "fail"))
    assert rows["nearly"]["status"] == status


MIXED = """
def state(n=600):
    p, m = torch.randn(2, n)
    scale = torch.rand(1, 1, 1, 1, 1, 1, 2).expand(1, 1, 1, 1, 1, 3, 2)
    codes = torch.randint(256, (n,), dtype=torch.uint8)
    return dict(g=torch.randn(n).to(torch.float8_e4m3fn), p=p, m=m, keep=torch.rand(n) > 0.2,
                extras=[codes, scale, torch.rand(())], lr=1e-3, mode="sum")

@operator(example=state)
def step(g, p, m, keep, extras, lr, mode):
    p -= lr * g.float() * keep
    return {"q": (p * 20).round().to(torch.int8), "fp8": m.to(torch.float8_e5m2), "odd": extras[0] % 2 == 1,
            "total": getattr(extras[1], mode)() + extras[2]}

@kernel("step")
def right(**arguments): return step(**arguments)
@kernel("step")
def wrong_never_steps(p, **arguments): return step(p=p.clone(), **arguments)
@kernel("step")
def wrong_truncates(p, **arguments): return step(p=p, **arguments) | {"q": (p * 20).to(torch.int8)}
@kernel("step")
def wrong_changes_another_input(m, **arguments): return step(m=m, **arguments) | {"m": m.zero_()}
"""


def test_any_types_strides_and_updates_in_place_go_through_fixtures_and_dumps():
    mine = write(MIXED)
    assert "p (600) fp32 in place" in warpgauge("list", "step", *mine)
    assert_named_verdicts(rows_of("validate", "--op", "step", *mine, "--dump", "dumps", status=1))
    assert counts(warpgauge("validate", "dumps", *mine, status=1)) == (9, 9, 0)
    warpgauge("gen", "step", "--n", 50, "-o", "case.h5", *mine)
    with h5py.File("case.h5", "r+") as file:
        assert file["inputs/g"].attrs["dtype"] == "float8_e4m3fn" and file.attrs["lr"] == 1e-3
        del file.attrs["warpgauge_case"]
    assert counts(warpgauge("validate", "case.h5", *mine, "--impl", "reference,right")) == (2, 0, 0)
    with h5py.File("case.h5", "r+") as file:
        file.attrs["lr"] = 0.5
    assert "stored outputs disagree" in warpgauge("validate", "case.h5", *mine, "--impl", "right", status=1)


def test_the_sweep_finds_what_round_shapes_and_usual_values_hide():
    mine = write(
        """
        def rows(rows=8, cols=256, dtype=torch.float32): return dict(x=torch.randn(rows, 2 * cols, dtype=dtype))
        @operator(example=rows, sizes={"rows": [1, 8]})
        def logsumexp(x): return x.float().logsumexp(-1)
        @kernel("logsumexp")
        def right(x): return x.double().logsumexp(-1)
        @kernel("logsumexp")
        def overflows(x): return x.float().exp().sum(-1).log()
        @kernel("logsumexp")
        def drops_the_tail(x): return x[:, : x.shape[1] // 64 * 64 or None].float().logsumexp(-1)
        """
    )
    warpgauge("validate", "--sweep", "--op", "logsumexp", *mine, "--csv", "out.csv", status=1)
    failures = [row for row in read_rows("out.csv") if row["status"] != "pass"]
    assert {row["impl"] for row in failures} == {"overflows", "drops_the_tail"}
    assert all("values=" in row["case"] for row in failures if row["impl"] == "overflows")


def test_the_yardstick_widens_the_limit_until_a_case_decides_nothing():
    mine = write(
        """
        def vector(n=20000, shift=4): return dict(x=torch.randn(n, dtype=torch.bfloat16), shift=shift)
        @operator(example=vector)
        def cancels(x, shift): return (x + shift) - shift
        @kernel("cancels")
        def right(x, shift): return (x - shift) + shift
        @kernel("cancels")
        def wrong_by_a_tenth(x): return 1.1 * x
        """
    )
    assert_named_verdicts(rows_of("validate", "--op", "cancels", *mine, status=1))
    output = warpgauge("validate", "--op", "cancels", "--shift", 100, *mine, status=2)
    assert counts(output) == (0, 0, 3) and "decides nothing: the reference's own out is" in output


def test_a_small_output_that_cancels_by_chance_raises_no_alarm():
    mine = write(
        """
        def vectors(n=4096): return dict(a=torch.randn(n, dtype=torch.bfloat16), b=torch.randn(n, dtype=torch.bfloat16))
        @operator(example=vectors)
        def dot(a, b): return (a.float() * b).sum().bfloat16()
        @kernel("dot")
        def right(a, b): return (a * b).float().sum()
        """
    )
    sizes = ",".join(map(str, range(1001, 1041)))
    assert counts(warpgauge("validate", "--op", "dot", "--n", sizes, *mine, "--impl", "right")) == (40, 0, 0)


def test_an_offset_tells_another_rounding_of_a_mean_from_a_variance_that_cancels():
    mine = write(
        """
        def saved(rows=200, cols=384):
            x = torch.randn(rows, cols)
            return dict(x=x, dy=torch.randn(rows, cols), mean=x.mean(-1, keepdim=True))
        def both(x, dy, mean, variance): return ((x - mean) * dy).mean(-1), (x - mean) * variance.rsqrt()
        @operator(example=saved)
        def centred(x, dy, mean): return both(x, dy, mean, x.var(-1, correction=0, keepdim=True))
        @kernel("centred")
        def right_one_step_off(x, dy, mean):
            return both(x, dy, mean.nextafter(2 * mean), x.var(-1, correction=0, keepdim=True))
        @kernel("centred")
        def wrong_in_one_pass(x, dy, mean): return both(x, dy, mean, (x * x).mean(-1, keepdim=True) - mean**2)
        """
    )
    assert_named_verdicts(rows_of("validate", "--op", "centred", "--values", "offset", *mine, status=1))


def test_a_slice_that_cancels_to_nothing_may_have_its_neighbours_rounding_errors():
    mine = write(
        """
        def fading(rows=999): return dict(x=torch.randn(rows, 64) / torch.arange(1, rows + 1)[:, None])
        def with_first(x, value): return torch.cat([torch.full_like(x[:1], value), x[1:]])
        @operator(example=fading)
        def masked(x): return with_first(x, 0)
        @kernel("masked")
        def right(x): return with_first(x, 1e-6)
        @kernel("masked")
        def wrong(x): return with_first(x, 1e-4)
        """
    )
    assert_named_verdicts(rows_of("validate", "--op", "masked", *mine, status=1))


def test_examples_with_random_lengths_and_references_that_read_bits():
    mine = write(
        """
        def packed(count=5):
            lengths = torch.randint(1, 40, (count,))
            return dict(x=torch.randn(int(lengths.sum()), dtype=torch.bfloat16), longest=int(lengths.max()))
        @operator(example=packed)
        def signs(x, longest): return (x.view(torch.int16) < 0) * x * longest
        """
    )
    row = rows_of("bench", "signs", *mine)["pytorch"]
    assert (row["flags"].replace("fits_in_l2", ""), row["checked"]) == ("", "all by the reference as written")


def test_only_a_plain_tensor_counts_and_compiled_kernels_stay_compiled():
    mine = write(
        GEMM,
        """
        class Lazy(torch.Tensor): pass
        @kernel("gemm")
        def wrong_subclass(a, b): return (a @ b).as_subclass(Lazy)
        @kernel("gemm")
        def wrong_negated_view(a, b): return torch._neg_view(-a @ b)
        def backend(graph, _):
            print("compiled", flush=True)
            return graph
        kernel("gemm", name="compiled")(torch.compile(gemm, dynamic=False, fullgraph=True, backend=backend))
        """,
    )
    assert_named_verdicts(rows_of("validate", "--op", "gemm", *mine, status=1))
    output = warpgauge("validate", "--op", "gemm", "--m", ",".join(map(str, range(2, 14))), *mine, "--impl", "compiled")
    assert output.count("compiled\n") >= 12 and counts(output) == (12, 0, 0)


def test_timing_resets_the_compiler_only_once_it_has_compiled():
    mine = write(
        GEMM,
        """
        import torch._dynamo
        torch._dynamo.reset = lambda: print("afresh", flush=True)
        kernel("gemm", name="eager")(gemm)
        kernel("gemm", name="compiled")(torch.compile(gemm, backend="eager"))
        """,
    )
    for name, resets in (("eager", False), ("compiled", True)):
        assert ("afresh" in warpgauge("bench", "gemm", "--m", "8,9", *mine, "--impl", name)) == resets


def test_each_bad_operator_gets_one_line():
    faults = {
        "raises": ("1 / 0", "x", "", r"example failed: ZeroDivisionError.*mine.py, line \d+"),
        "misnamed": ("dict(y=torch.randn(n))", "x", "", "it takes x, but its example returns y"),
        "too_large": ("torch.randn(n, 2**20, 2**18)", "x", "", "the case is too large: the operator's example"),
        "drops_out": ("torch.randn(n)", "torch.dropout(x, 0.2, True)", "", "as with dropout"),
        "idle": ("torch.randn(n)", "None", "", "returns no tensor"),
        "unseeded": ("torch.tensor(list(os.urandom(n)))", "x", "", "other values for the same seed"),
        "not_constant": ("torch.randn(n)", "x", ", constant=['w']", "`constant` has 'w'"),
        "no_output": ("torch.randn(n)", "x", ", tolerance={'y': 0.1}", "`tolerance` has 'y'"),
    }
    declared = (
        f"@operator(example=lambda n=9: {made}{more})\ndef {name}(x): return {body}\n"
        for name, (made, body, more, _) in faults.items()
    )
    lines = warpgauge("validate", "--op", ",".join(faults), *write("import os\n", *declared), status=2).splitlines()
    for name, (*_, cause) in faults.items():
        assert any(re.search(f"^error: {name} n=9: .*{cause}", line) for line in lines), lines
    assert len([line for line in lines if not line.startswith("[")]) == len(faults) + 1


@pytest.mark.parametrize(
    ("formula", "cut"), [("x.softmax(-1)", "rows"), ("x.cumsum(0)", "cols"), ("x - x.mean()", None)]
)
def test_what_does_not_fit_is_cut_along_an_independent_axis(formula, cut):
    mine = write(
        f"""
        @operator(example=lambda rows=300, cols=200: torch.randn(rows, cols))
        def op(x):
            if x.dtype == torch.float64 and x.numel() > 5000:
                raise MemoryError
            print("solved", x.dtype, tuple(x.shape))
            return {formula}
        """
    )
    output = warpgauge("validate", "--op", "op", *mine, "--csv", "out.csv")
    assert read_rows("out.csv")[0]["checked"].endswith("in float64" if cut else "in float32")
    assert not cut or {"rows": "float64 (10, 200)", "cols": "float64 (300, 7)"}[cut] in output
