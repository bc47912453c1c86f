"""Options, reports and errors."""

import json
import os
import pathlib
import re
import runpy
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import rabbet
from comparison import compiled, kinds, product_kinds, report_of, whole
from rabbet.device import device_of


def layer(x, w):
    return (x @ w).relu()


def operands(device, dtype=torch.float32):
    return whole(device, 24, 16, dtype=dtype), whole(device, 16, 40, dtype=dtype)


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )


def test_the_back_end_needs_no_import_and_starts_no_gpu():
    done = run_python(
        "import torch\n"
        "run = torch.compile(lambda x: x.t(), backend='rabbet')\n"
        "print(torch.cuda.is_initialized())\n"  # tracing starts it, to save its random state
        "print(run(torch.ones(2, 3)).shape)"
    )
    assert done.stdout.splitlines() == ["False", "torch.Size([3, 2])"], done.stderr


@pytest.mark.usefixtures("one_thread")
def test_a_report_has_its_keys_and_names_the_users_lines(device):
    report = rabbet.explain(layer, *operands(device, torch.bfloat16))
    fields = report.to_dict()
    assert {"refusals", "sibling_groups", "arena_bytes", "kernels_compiled"} <= fields.keys()
    (region,) = fields["regions"]
    assert {"aten.mm", "aten.relu"} <= set(region["ops"])
    assert product_kinds(device) <= {choice["kind"] for choice in region["choices"]}
    assert sum(choice["chosen"] for choice in region["choices"]) == 1
    assert "test_interface.py:" in json.dumps(fields)
    assert fields["steps"][-1]["outputs"][0] in str(report)

    again = rabbet.explain(layer, *operands(device, torch.bfloat16)).to_dict()
    assert (again["kernels_compiled"], again["choices_measured"]) == (0, 0)


def test_a_report_covers_every_graph_however_often_it_is_asked_for():
    def f(x):
        y = x * 2
        torch._dynamo.graph_break()
        return y.mode(0)

    for _ in range(10):
        assert kinds(report_of(f, whole("cpu", 3, 5))) == ["loop", "host"]


@pytest.mark.skipif(
    torch.version.cuda is None and not os.path.exists("/usr/local/cuda"), reason="needs NVRTC"
)
def test_explain_plans_for_a_gpu_from_cpu_tensors():
    args = operands("cpu", torch.bfloat16)
    report = report_of(layer, *args, target="cuda:sm_90a", choices="template")
    assert kinds(report) == ["template"]


def test_a_target_must_fit_the_tensors():
    with pytest.raises(RuntimeError, match="the target is cuda but the tensors are on cpu"):
        compiled(layer, target="cuda")(*operands("cpu"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"tuning": "off"}}, "tuning.*sibling_limit"),
        ({"options": {"tune": "quick"}}, "quick.*off.*fast.*full"),
        ({"options": {"sibling_limit": 0}}, "sibling_limit"),
        ({"options": {"target": "tpu"}}, "tpu"),
        ({"mode": "fastest"}, "unknown mode 'fastest'.*max-autotune"),
    ],
    ids=str,
)
def test_bad_options_say_what_is_known(arguments, message):
    with pytest.raises(RuntimeError, match=message):
        torch.compile(layer, backend="rabbet", **arguments)(*operands("cpu"))


def test_strict_names_what_is_left_to_the_host():
    with pytest.raises(RuntimeError, match=r"aten\.mode"):
        compiled(lambda x: x.mode(0), strict=True)(whole("cpu", 3))


def test_mismatched_shapes_are_named():
    with pytest.raises(RuntimeError, match=r"\[24, 16\].*\[24, 16\]|24x16 and 24x16"):
        compiled(layer)(whole("cpu", 24, 16), whole("cpu", 24, 16))


def test_rocm_is_left_to_pytorch_with_one_warning(monkeypatch):
    graph = torch.fx.Graph()
    mode, meta = torch._subclasses.FakeTensorMode(), torch.empty(2, device="meta")
    on_gpu = torch._subclasses.FakeTensor(mode, meta, torch.device("cuda", 0))
    graph.placeholder("x").meta["val"] = on_gpu
    monkeypatch.setattr(torch.version, "hip", "7.0")
    with pytest.warns(RuntimeWarning, match="ROCm.*runs in PyTorch") as caught:
        assert [device_of(graph).type for _ in range(2)] == ["cpu", "cpu"]
    assert len(caught) == 1


def test_a_missing_compiler_says_what_to_do(tmp_path):
    done = run_python(
        "import torch\ntorch.compile(lambda x: x + 1, backend='rabbet')(torch.ones(2))",
        CXX="no-such-compiler",
        RABBET_CACHE_DIR=str(tmp_path),
    )
    assert "no-such-compiler" in done.stderr.splitlines()[-1]
    assert "CXX" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("position", [3, -1])
def test_an_index_out_of_range_is_an_error_and_loses_nothing(position):
    run, table = compiled(lambda i, table: F.embedding(i, table)), whole("cpu", 3, 5)
    with pytest.raises(IndexError):
        run(torch.tensor([0, position]), table)
    torch.testing.assert_close(run(torch.tensor([0, 2]), table), table[::2])


def test_an_integer_divided_by_zero_is_an_error():
    with pytest.raises(RuntimeError, match="zero"):
        compiled(lambda a, b: a // b)(torch.tensor([1, 2]), torch.tensor([1, 0]))


def test_the_manual_lists_every_lowering():
    root = pathlib.Path(__file__).parents[2]
    script = runpy.run_path(str(root / "scripts/operation_coverage.py"))
    lowered = re.findall(r"`\w+`", "".join(script["lowered_directly"]()))
    listed = (root / "docs/operations.md").read_text().partition("## Lowered directly")[2]
    assert len(lowered) > 100
    assert [name for name in lowered if name not in listed] == []
