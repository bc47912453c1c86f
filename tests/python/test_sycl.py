"""The SYCL target, on the SYCL CPU device."""

import copy
import os
import pathlib
import shutil
import tempfile

import pytest
import torch

import rabbet
import small_models
from comparison import assert_as_accurate, compiled, left_to_host, report_of
from rabbet.options import device_type_of, options_on, parse_options


@pytest.fixture
def toolchain(monkeypatch):
    """Keeps DPC++'s slow work from one run of the tests to the next, but no tuning result."""
    folder = pathlib.Path(tempfile.gettempdir(), f"rabbet-test-sycl-python-{os.geteuid()}")
    monkeypatch.setenv("RABBET_CACHE_DIR", str(folder))
    try:
        report_of(torch.t, torch.ones(2, 2), target="sycl")
    except rabbet.Error as error:
        if "no SYCL compiler" not in str(error):
            raise
        pytest.skip(str(error))
    return folder


@pytest.mark.filterwarnings("error:rabbet")  # as for a choice that fails its check
@torch.no_grad()
def test_a_tuned_llama(toolchain):
    shutil.rmtree(toolchain / "tuning", ignore_errors=True)
    model = small_models.llama().eval()
    tokens = small_models.tokens("cpu")

    def logits(module):
        return module(input_ids=tokens, use_cache=False)[0]

    report = report_of(logits, model, target="sycl", tune="fast")
    result = compiled(logits, target="sycl", tune="fast")(model)
    assert_as_accurate(result, logits(model), logits(copy.deepcopy(model).double()))
    assert all("scaled_dot_product" in op or "cumsum" in op for op in left_to_host(report))
    choices = [choice for region in report["regions"] for choice in region["choices"]]
    timed = {choice["name"] for choice in choices if choice["microseconds"] is not None}
    assert {"fused:subgroup_8x64", "fused:subgroup_32x128"} <= timed


def test_a_bad_index_is_an_error(toolchain):
    lookup = compiled(torch.nn.functional.embedding, target="sycl")
    table = torch.randn(5, 8)
    assert torch.equal(lookup(torch.tensor([4, 0]), table), table[[4, 0]])
    with pytest.raises(IndexError):
        lookup(torch.tensor([5, 0]), table)


@pytest.mark.parametrize(
    ("device", "named", "target", "runs_on"),
    [
        ("xpu:1", {}, "sycl:gpu", "xpu"),
        ("xpu:1", {"target": "sycl"}, "sycl:gpu", "xpu"),
        ("cpu", {"target": "sycl"}, "sycl:cpu", "cpu"),
        ("cpu", {"target": "sycl:bmg"}, "sycl:bmg", "xpu"),
    ],
)
def test_the_tensors_pick_the_device(device, named, target, runs_on):
    options = options_on(torch.device(device), parse_options(None, named))
    assert (options.target, device_type_of(options)) == (target, runs_on)
    assert options.device_index == (torch.device(device).index or 0)
