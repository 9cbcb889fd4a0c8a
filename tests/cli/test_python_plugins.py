"""Kernels and operators in Python, on the CPU."""

import json
import os
import re
import resource
import shlex
import subprocess
import textwrap
from pathlib import Path

import h5py
import numpy as np
import pytest
from program import BUILD, ROOT, counts, plugin, read_rows, rows_of, statuses, warpgauge

HEADER = "import ctypes, os, sys, time\nimport numpy as np\nfrom warpgauge.plugin import *\n"
SOFTMAX = """
def softmax(x):
    e = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True, initial=-np.inf))
    return e / e.sum(-1, keepdims=True)
"""
RMS_NORM = """
@operator(inputs={"x": "rows cols", "weight": "cols"}, outputs={"y": "rows cols"}, cases=["rows=64 cols=512"],
          flops=lambda rows, cols: 4 * rows * cols)
def rms_norm(x, weight, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight

@kernel("rms_norm", device="cpu")
def right(x, weight, eps):
    return rms_norm(x.astype(np.float32), weight, eps)
"""
SMALL = ["--rows", 5, "--cols", 33, "--dtype", "fp32"]


def write(*sources, name="mine.py"):
    Path(name).write_text(HEADER + "".join(map(textwrap.dedent, sources)))
    return ["--plugin", name]


def test_kernels_write_or_return_their_outputs():
    mine = write(
        SOFTMAX,
        """
        np.seterr(all="ignore")
        @kernel("softmax_fwd", device="cpu")
        def writes(x, y): y[...] = softmax(x)
        @kernel("softmax_fwd", device="cpu", dtypes=["fp32"])
        def returns(x): return softmax(x)
        """,
    )
    files = sorted((ROOT / "data").glob("softmax_fwd*"))
    assert counts(warpgauge("validate", *files, *mine, "--impl", "writes")) == (len(files), 0, 0)
    layouts = ["--in-place", "0,1", "--offset", "0,3", "--in-padding", "0,5", "--dtype", "bf16,fp16,fp32"]
    output = warpgauge(
        "validate", "--op", "softmax_fwd", "--rows", "0,5", "--cols", 33, *layouts, *mine, "--impl", "writes,returns"
    )
    assert counts(output) == (64, 0, 32) and "its dtypes leave out bf16" in output


def test_a_gradient_may_rely_on_probabilities_that_sum_to_one():
    mine = write(
        """
        @kernel("softmax_bwd", device="cpu")
        def by_differences(y, dy): return y * np.einsum("rj,rij->ri", y, dy[:, :, None] - dy[:, None], dtype=float)
        """
    )
    assert counts(warpgauge("validate", "--op", "softmax_bwd", *SMALL, *mine, "--impl", "by_differences")) == (1, 0, 0)


def test_each_fault_costs_one_row_and_shows_where():
    faults = {
        "raises": ("1 / 0", r'ZeroDivisionError.*\n.*"[^"]*mine.py", line \d+, in raises'),
        "exits": ("sys.exit(0)", "SystemExit"),
        "crashes": ("ctypes.string_at(8)", r'crashed: Segmentation.*mine.py", line \d+ in crashes'),
        "hangs": ("time.sleep(60)", r'timed out.*mine.py", line \d+ in hangs'),
        "forgets": ("pass", "did not return the output y"),
        "transposes": ("return softmax(x).T", r"shape \(33, 5\), not \(5, 33\)"),
        "is_wrong": ("return 1.001 * softmax(x)", r"y\[.*\]: got"),
        "scribbles": ("y = softmax(x); x[0, 0] = 0; return y", "changed its input x"),
        "caches": ("return vars(caches).setdefault('y', softmax(x)).copy()", r"y\[.*\]: got"),
        "overruns": ("ctypes.memset(x.ctypes.data + x.nbytes, 0, 4); return softmax(x)", "past the end of x"),
    }
    bodies = {name: body for name, (body, _) in faults.items()} | {
        "skips": "raise Skip('no')",
        "right": "return softmax(x)",
    }
    mine = write(
        SOFTMAX, *(f"@kernel('softmax_fwd', device='cpu')\ndef {n}(x): {body}\n" for n, body in bodies.items())
    )
    rows = rows_of("bench", "softmax_fwd", *SMALL, *mine, "--impl", ",".join(bodies), "--timeout", 2, status=1)
    assert (rows["right"]["status"], rows["skips"]["status"], rows["skips"]["detail"]) == ("pass", "skipped", "no")
    for name, (_, symptom) in faults.items():
        assert rows[name]["status"] == "fail" and re.search(symptom, rows[name]["detail"], re.DOTALL), rows[name]
        assert "warpgauge/plugin" not in rows[name]["detail"]


def test_tuning_and_set_up_are_not_timed_and_cannot_do_the_work():
    mine = write(
        SOFTMAX,
        """
        @kernel("softmax_fwd", device="cpu")
        def tunes(x, y):
            if not vars(tunes):
                tunes.done = time.sleep(0.5)
                y[...] = softmax(x)
            y[...] = softmax(x)
        @kernel("softmax_fwd", device="cpu", setup=True)
        def sets_up(x):
            time.sleep(0.2)
            return lambda: softmax(x)
        @kernel("softmax_fwd", device="cpu", setup=True)
        def works_early(x):
            y = softmax(x)
            return y.copy
        """,
    )
    rows = rows_of(
        "bench", "softmax_fwd", *SMALL, "--in-place", 1, *mine, "--impl", "tunes,sets_up,works_early", status=1
    )
    assert float(rows["tunes"]["first_call_s"]) >= 0.5 and rows["works_early"]["status"] == "fail"
    assert max(float(rows[name]["time_us"]) for name in ("tunes", "sets_up")) < 50_000


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def broken(:", r"SyntaxError.*line 4"),
        ("import no_such_module", r"ModuleNotFoundError.*line 4"),
        ("ctypes.string_at(8)", r"loading it crashed.*line 4"),
        ("", "declares nothing"),
        ("@kernel\ndef f(x): pass", r"mine.py:4: @kernel needs its operator"),
        ("@kernel('softmax_fwd', device='tpu')\ndef f(x): pass", r"mine.py:4: device must be"),
        ("@kernel('softmax_fwd', dtypes='fp32')\ndef f(x): pass", r"mine.py:4: dtypes must be a list"),
        ("@kernel('softmax_fw')\ndef f(x): pass", r"mine.py:4: unknown op 'softmax_fw'; did you mean"),
        ("@kernel('softmax_fwd')\ndef f(logits): pass", r"mine.py:4: .* named logits"),
        ("@kernel('softmax_fwd')\ndef tuned(x): pass", r"mine.py:4: .*already has"),
        ("@operator(inputs={'x': 'a,b'}, outputs={'y': 'a'})\ndef f(x): pass", r"mine.py:4: an axis is written"),
        ("@operator(inputs={'x': 'a'}, outputs={'y': 'a'})\ndef f(z): pass", r"mine.py:4: the signature of f has 'z'"),
        ("@operator(inputs={'x': 'a'}, outputs={'y': 'a'}, cases=['b=1'])\ndef f(x): pass", r"mine.py:4: the case"),
        ("@operator(inputs={'x': Tensor('a', 'fp24')}, outputs={'y': 'a'})\ndef f(x): pass", r"mine.py:4: .*'fp24'"),
        ("@operator(inputs={'x': 'a'}, outputs={'y': 'a'})\ndef softmax(x): pass", r"mine.py:4: there is already"),
        ("@operator(inputs={'x': Tensor('a', 'int32')}, outputs={'y': 'a'})\ndef f(x): pass", r"mine.py:4: .*`below`"),
    ],
)
def test_a_bad_file_exits_2_with_its_line(source, message):
    output = warpgauge("list", *write(source), status=2)
    assert output.startswith("error: plug-in ") and re.search(message, output, re.DOTALL), output


def test_only_python_plugins_need_python():
    assert "no working python3" in warpgauge("list", *write(RMS_NORM), status=2, env={"PATH": "/nowhere"})
    assert "softmax_fwd" in warpgauge("list", env={"PATH": "/nowhere"})


def test_a_declared_operator_has_every_verb():
    mine = write(RMS_NORM)
    assert "inputs: x (rows, cols), weight (cols)" in warpgauge("list", "rms_norm", *mine)
    warpgauge("gen", "rms_norm", "--rows", 3, "--cols", 10, "--eps", 0.5, "--dtype", "fp32", "-o", "case.h5", *mine)
    with h5py.File("case.h5", "r+") as file:
        x, weight, y = (file[name][()] for name in ("inputs/x", "inputs/weight", "outputs/y"))
        assert np.allclose(y, x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * weight)
    assert counts(warpgauge("validate", "case.h5", *mine)) == (2, 0, 0)
    with h5py.File("case.h5", "r+") as file:
        del file.attrs["eps"]
    assert counts(warpgauge("validate", "case.h5", *mine, status=1)) == (0, 2, 0)

    row = rows_of("bench", "rms_norm", *mine)["right"]
    assert (row["case"], int(row["bytes"])) == ("rows=64 cols=512", 2 * (2 * 64 * 512 + 512))
    assert float(row["tflop_per_s"]) == pytest.approx(4 * 64 * 512 / float(row["time_us"]) / 1e6, rel=0.01)
    warpgauge("compare", "rows.csv", "rows.csv")
    warpgauge("report", "rows.csv", "-o", "page.html")
    assert "rms_norm" in Path("page.html").read_text()


def test_the_sweep_finds_a_dropped_tail_and_the_replay_repeats_it():
    first = write(RMS_NORM, name="norm.py")
    second = write(
        """
        from norm import rms_norm
        @kernel(rms_norm, device="cpu", dtypes=["fp32"])
        def whole_blocks(x, weight, cols, eps):
            covered = x[:, : max(cols // 128 * 128, min(cols, 128))]
            return x / np.sqrt((covered * covered).sum(-1, keepdims=True) / cols + eps) * weight
        """
    )
    warpgauge("validate", "--op", "rms_norm", "--dtype", "fp32", *second, *first, "--impl", "whole_blocks")
    passed, failed, _ = counts(warpgauge("validate", "--sweep", "--op", "rms_norm", *first, "--impl", "right"))
    assert passed > 100 and failed == 0
    output = warpgauge("validate", "--sweep", "--op", "rms_norm", *second, "--impl", "whole_blocks", status=1)
    assert counts(warpgauge(*shlex.split(re.search("replay: (.*)", output)[1])[1:], status=1)) == (0, 1, 0)


def test_the_timed_sweep_finds_a_cliff():
    mine = write(
        RMS_NORM,
        """
        @kernel("rms_norm", device="cpu")
        def slow_if_odd(x, weight, cols, eps):
            time.sleep(0.03 * (cols % 2))
            return right(x, weight, eps)
        """,
    )
    sweep = ["bench", "--sweep", "rms_norm", "--count", 16, *mine, "--impl", "slow_if_odd"]
    output = warpgauge(*sweep, "--csv", "sweep.csv", "--json", "sweep.json")
    slowest = re.search(r"median .*, worst .*\n.*cols=(\d+).*\n +replay: (.*)", output)
    assert int(slowest[1]) % 2 == 1 and counts(warpgauge(*shlex.split(slowest[2])[1:])) == (1, 0, 0)
    assert "swept" in Path("sweep.json").read_text() and json.loads(Path("sweep.json").read_text())
    warpgauge(*sweep, "--csv", "again.csv")
    assert [row["case"] for row in read_rows("again.csv")] == [row["case"] for row in read_rows("sweep.csv")]
    warpgauge("report", "sweep.csv", "-o", "page.html")
    assert Path("page.html").read_text().count("<circle") >= 16


def test_integers_parameters_generators_and_derived_sizes():
    mine = write(
        """
        @operator(
            inputs={"ids": Tensor("n", "int32", below="entries"), "table": "entries 2*h", "gain": Tensor("", "fp32")},
            outputs={"y": "n h", "total": Tensor("", "fp32"), "first": Tensor("o", "int64")},
            parameters={"act": ["relu", "square"], "negate": False, "shift": -1},
            sizes={"h": range(2, 65, 2), "o": [1, 3]},
            cases=["n=9 entries=5 h=4 o=3 act=square shift=2 dtype=fp32"],
            generate=lambda rng, entries, h: {"table": rng.uniform(1, 2, (entries, 2 * h))},
        )
        def gated(ids, table, gain, h, o, act, negate, shift):
            assert ids.dtype.kind == "i" and (table > 0).all() and gain.shape == ()
            assert (type(negate), type(shift)) == (bool, int)
            y = gain * table[ids, :h] * table[ids, h:] ** (2 if act == "square" else 1) * (-1 if negate else 1)
            return y, abs(y).sum(), ids[0] + shift + np.arange(o)

        @kernel("gated", device="cpu")
        def same(ids, table, gain, h, o, first, **parameters):
            y, total, first[...] = gated(ids, table.astype(np.float64), gain[0], h, o, **parameters)
            return {"total": total, "y": y}
        """
    )
    passed, failed, _ = counts(
        warpgauge("validate", "--sweep", "--op", "gated", "--dtype", "bf16", *mine, "--impl", "same")
    )
    assert passed > 50 and failed == 0
    assert rows_of("bench", "gated", *mine)["same"]["case"] == "n=9 entries=5 h=4 o=3 act=square shift=2"
    warpgauge(
        "gen", "gated", "--h", 6, "--o", 1, "--act", "square", "--negate", 1, "--shift=-7", "-o", "case.h5", *mine
    )
    assert counts(warpgauge("validate", "case.h5", *mine)) == (2, 0, 0)
    assert "h must be from 2 to 64 in steps of 2" in warpgauge("bench", "gated", "--h", 3, *mine, status=2)


@pytest.mark.parametrize(("formula", "is_cut"), [("x * 2", True), ("x.cumsum(0)", False), ("x - x.mean(0)", False)])
def test_a_large_case_is_cut_only_where_the_reference_allows(formula, is_cut):
    mine = write(
        f"""
        @operator(inputs={{"x": "rows cols"}}, outputs={{"y": "rows cols"}})
        def op(x):
            print("reference on", x.shape)
            return {formula}
        @kernel("op", device="cpu")
        def same(x):
            x = x.astype(np.float64)
            return {formula}
        """
    )
    output = warpgauge("validate", "--op", "op", "--rows", 5000, "--cols", 100, *mine, "--impl", "same")
    assert counts(output) == (1, 0, 0) and ("(5000, 100)" not in output) == is_cut


@pytest.mark.parametrize(
    ("body", "message"), [("return x[0]", "with shape (4,), not (3, 4)"), ("1 / 0", "line 5, in op")]
)
def test_a_faulty_reference_is_blamed_and_not_the_kernel(body, message):
    declaration = f"@operator(inputs={{'x': 'a b'}}, outputs={{'y': 'a b'}})\ndef op(x): {body}\n"
    mine = write(declaration, "@kernel('op', device='cpu')\ndef same(x): return x")
    output = warpgauge("validate", "--op", "op", "--a", 3, "--b", 4, *mine, "--impl", "same", status=2)
    assert "the operator's reference failed" in output and message in output


def test_a_library_implements_a_declared_operator():
    mine = write(
        "@operator(inputs={'x': 'n'}, outputs={'y': 'n'}, dtypes=['fp32'])\ndef scaled(x, by=2.0): return by * x"
    )
    output = warpgauge(
        "validate", "--sweep", "--op", "scaled", "--by", 0.25, "--plugin", plugin("scaled"), *mine, "--impl", "in_c"
    )
    passed, failed, _ = counts(output)
    assert passed > 20 and failed == 0


def test_an_omitted_output_is_named_and_the_others_are_judged():
    mine = write(
        """
        def best(x, k): return np.argsort(-x, -1, kind="stable")[:, :k]
        @kernel("topk_fwd", device="cpu", omits=["bitmatrix"])
        def by_value(x, k): return np.take_along_axis(x, best(x, k), -1), best(x, k)
        @kernel("topk_fwd", device="cpu", omits=["bitmatrix"])
        def least(x, k): return np.take_along_axis(x, best(-x, k), -1), best(-x, k)
        """
    )
    case = ["--op", "topk_fwd", *SMALL, "--apply-softmax", 0, "--allow", "order", *mine]
    rows = rows_of("validate", *case, "--impl", "by_value,least", status=1)
    assert [(row["status"], "not compute bitmatrix" in row["detail"]) for row in rows.values()] == [
        ("pass", True),
        ("fail", False),
    ]
    assert "it takes no input lengths" in warpgauge("validate", *case, "--lengths", 1, "--impl", "by_value", status=2)


def test_an_axis_may_be_named_like_a_flag():
    mine = write("@operator(inputs={'x': 'seed offset'}, outputs={'y': 'seed offset'})\ndef op(x): return 2 * x")
    assert rows_of("bench", "op", "--axis-seed", 3, "--offset", 5, *mine)["reference"]["case"] == "seed=3 offset=5"


def test_a_plugin_can_do_what_python_can():
    Path("é").mkdir()
    mine = write(
        SOFTMAX,
        """
        import h5py, ssl
        print("loading")
        @kernel("softmax_fwd", device="cpu")
        def chatty(x):
            print("µs", os.environ["BENCHMARK_FORMAT"])
            os.write(1, b"from C")
            os.chdir("/")
            return softmax(x)
        """,
        name="é/mine.py",
    )
    for name in "ab":
        warpgauge("gen", "softmax_fwd", *SMALL, "-o", f"{name}.h5")
    bare = {"PATH": os.environ["PATH"], "BENCHMARK_FORMAT": "bad", "CUDA_VISIBLE_DEVICES": ""}
    command = [BUILD / "warpgauge", "validate", "a.h5", "b.h5", *mine, "--impl", "chatty", "--json", "/dev/stdout"]
    done = subprocess.run(command, env=bare, capture_output=True, encoding="utf-8")
    assert [row["status"] for row in json.loads(done.stdout)] == ["pass", "pass"] and "µs bad" in done.stderr


def test_a_result_that_works_only_when_it_is_read_does_not_count():
    mine = write(
        SOFTMAX,
        """
        class Later:
            def __init__(self, x): self.x = x
            def __array__(self, dtype=None, copy=None): return softmax(self.x)
        class Slow(dict):
            def items(self): return time.sleep(0.02) or super().items()
        @kernel("softmax_fwd", device="cpu")
        def lazy(x): return Later(x)
        @kernel("softmax_fwd", device="cpu")
        def slow_to_unpack(x): return Slow(y=softmax(x))
        """,
    )
    rows = rows_of("bench", "softmax_fwd", *SMALL, *mine, "--impl", "lazy,slow_to_unpack", status=1)
    assert "only a plain array" in rows["lazy"]["detail"] and float(rows["slow_to_unpack"]["time_us"]) > 20_000


def test_each_output_has_the_tolerance_of_its_own_type():
    mine = write(
        """
        @operator(inputs={"g": "n", "p": Tensor("n", "fp32")}, outputs={"next": Tensor("n", "fp32")}, cases=["n=5000"],
                  generate=lambda rng, n: {"p": 16384 + rng.random(n)})
        def step(g, p): return np.cos(p) - 1e-3 * g
        @kernel("step", device="cpu")
        def right(g, p): return np.cos(p) - np.float32(1e-3) * g
        @kernel("step", device="cpu")
        def idle(p): return np.cos(p)
        @kernel("step", device="cpu")
        def zeros(p): return 0 * p
        """
    )
    rows = rows_of("validate", "--op", "step", *mine, "--impl", "right,idle,zeros", status=1)
    assert (
        statuses(rows) == {"right": "pass", "idle": "fail", "zeros": "fail"}
        and "--allow tf32" in rows["idle"]["detail"]
    )


def test_the_sweep_varies_the_values():
    mine = write(
        """
        @operator(inputs={"x": "rows cols"}, outputs={"y": "rows"}, cases=["rows=8 cols=64"], dtypes=["fp32"])
        def logsumexp(x): return x.max(-1) + np.log(np.exp(x - x.max(-1, keepdims=True)).sum(-1))
        @kernel("logsumexp", device="cpu")
        def overflows(x): return np.log(np.exp(x).sum(-1))
        """
    )
    warpgauge("validate", "--sweep", "--op", "logsumexp", *mine, "--impl", "overflows", "--csv", "out.csv", status=1)
    failures = {row["case"].split("values=")[-1] for row in read_rows("out.csv") if row["status"] == "fail"}
    assert failures == {"large", "offset"}


def test_a_constant_answer_is_vacuous_but_one_that_ignores_scale_is_not():
    mine = write(
        """
        @operator(inputs={"x": "n", "w": "n"}, outputs={"y": "n"}, cases=["n=40"],
                  generate=lambda n: {"w": np.zeros(n)})
        def product(x, w): return x * w
        @kernel("product", device="cpu")
        def idle(y): y[...] = 0
        @operator(inputs={"x": "n"}, outputs={"y": Tensor("n", "bool")}, cases=["n=40"],
                  generate=lambda rng, n: {"x": rng.standard_normal(n)})
        def positive(x): return x > 0
        @kernel("positive", device="cpu")
        def same(x): return x > 0
        """
    )
    output = warpgauge("validate", "--op", "product", *mine, "--junit", "out.xml", status=2)
    assert "flagged: 2 vacuous" in output and 'name="flags" value="vacuous"' in Path("out.xml").read_text()
    assert rows_of("validate", "--op", "positive", *mine)["same"]["flags"] == ""


def test_every_failure_gets_a_dump_that_replays_it():
    mine = write(
        SOFTMAX,
        """
        @kernel("softmax_fwd", device="cpu")
        def dense_only(x):
            return softmax(np.lib.stride_tricks.as_strided(x, x.shape, (4 * x.shape[1], 4)))
        @kernel("softmax_fwd", device="cpu")
        def not_in_place(x, y):
            y[...] = 0
            y[...] = softmax(x)
        @kernel("softmax_fwd", device="cpu")
        def crashes_if_moved(x):
            return ctypes.string_at(8) if x.ctypes.data % 16 else softmax(x)
        """,
    )
    for name, layout in {
        "dense_only": "--in-padding",
        "not_in_place": "--in-place",
        "crashes_if_moved": "--offset",
    }.items():
        for seed in (1, 2):
            run = ["--op", "softmax_fwd", *SMALL, layout, 1, "--seed", seed, *mine, "--impl", name]
            assert "saved as" in warpgauge("validate", *run, "--dump", name, status=1)
        assert counts(warpgauge("validate", name, *mine, "--impl", name, status=1)) == (0, 2, 0)
        assert counts(warpgauge("validate", name, "--impl", "reference")) == (2, 0, 0)


def test_a_dump_that_cannot_be_written_keeps_its_failure():
    mine = write("@kernel('softmax_fwd', device='cpu')\ndef wrong(x): return x")
    run = ["validate", "--op", "softmax_fwd", *SMALL, *mine, "--impl", "wrong", "--dump", "dumps"]
    output = warpgauge(*run, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))
    assert re.search("disagrees with the reference.*not saved: cannot write", output)
