"""What a person sees of a plan: the table, the page and the profiler's events."""

import html
import json

import pytest
import torch
import torch.nn.functional as F

import rabbet
from comparison import compiled, report_of, whole


def layer(x, w):
    return F.rms_norm((x @ w).tanh(), [16])  # <script>"&


def operands(device):
    return whole(device, 24, 16), whole(device, 16, 16)


def test_a_report_can_be_saved(tmp_path):
    report = rabbet.explain(layer, *operands("cpu"), tune="off")
    for suffix in ("json", "txt", "html"):
        report.save(tmp_path / f"plan.{suffix}")
    assert json.loads((tmp_path / "plan.json").read_text()) == report.to_dict()
    assert (tmp_path / "plan.txt").read_text() == str(report)
    with pytest.raises(rabbet.Error, match=r"use \.html, \.json or \.txt"):
        report.save(tmp_path / "plan.pdf")

    page = (tmp_path / "plan.html").read_text()
    assert "<script" not in page
    assert '(x @ w).tanh(), [16])  # <script>"&' in html.unescape(page)
    assert report._repr_html_().count("<") == 2  # the page is text inside its frame


def test_the_lines_are_the_users_and_not_pytorchs():
    number = layer.__code__.co_firstlineno + 1
    (line,) = {
        line for step in report_of(layer, *operands("cpu"))["steps"] for line in step["lines"]
    }
    assert line.startswith(f"test_report.py:{number} in layer: return F.rms_norm(")


def test_a_constant_that_two_kernels_share_brings_no_line_of_the_other():
    def f(x):
        y = x * 3
        y = y.mode(0).values
        return y * 3

    steps = report_of(f, whole("cpu", 4, 16))["steps"]
    code = [[line.partition(": ")[2] for line in step["lines"]] for step in steps]
    assert code == [["y = x * 3"], ["y = y.mode(0).values"], ["return y * 3"]]


def test_a_model_with_no_lines_of_the_users_names_its_modules():
    model = torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.Tanh())
    with torch.no_grad():
        (step,) = report_of(model, whole("cpu", 4, 16), choices="template")["steps"]
    assert step["lines"] == ["Linear", "Tanh"]


def test_repeated_layers_take_no_more_rows():
    def table(layers):
        def model(x, w):
            for _ in range(layers):
                x = x + layer(x, w)  # the residual keeps the layers from forming chains
            return x

        return str(rabbet.explain(model, *operands("cpu"), tune="off")).splitlines()

    assert len(table(9)) == len(table(3))


def test_the_profiler_shows_each_kernel_by_name(device):
    run, args = compiled(layer), operands(device)
    run(*args)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        run(*args)
    names = [event.name for event in profile.events() if event.name.startswith("rabbet::")]
    assert names == [f"rabbet::{step['name']}" for step in report_of(layer, *args)["steps"]]
    assert any("tanh" in name for name in names)
