"""Faults that users have reported in other compilers, under each value of `choices`."""

import pytest
import torch

import cases
import tile_cases
from comparison import assert_same, compiled, kinds, observe, report_of

CHOICES = ["all", "template", "library"]
# With so large a mean, the order of summation shows in the fourth digit.
TOLERANCES = {cases.case_variance_with_large_mean: {"atol": 1e-3, "rtol": 1e-3}}


def cases_in(module):
    found = {name: case for name, case in vars(module).items() if name.startswith("case_")}
    return pytest.mark.parametrize("case", found.values(), ids=found.keys())


@torch.no_grad()
def calls_of(case, device, wrap):
    torch.manual_seed(0)
    function, first = case(device)
    run = wrap(function)
    later = getattr(function, "later_calls", lambda *args: ())
    return [observe(run, first)] + [observe(run, args) for args in later(*first)]


def check(case, device, choices):
    tune = "fast" if choices == "all" else "off"
    tolerance = TOLERANCES.get(case, {})
    ours = calls_of(case, device, lambda f: compiled(f, choices=choices, tune=tune))
    for got, want in zip(ours, calls_of(case, device, lambda f: f), strict=True):
        assert_same(got, want, **tolerance)


@pytest.mark.parametrize("choices", CHOICES)
@cases_in(cases)
def test_case(case, choices, device):
    check(case, device, choices)


@pytest.mark.parametrize("choices", CHOICES)
@cases_in(tile_cases)
def test_tile_case(case, choices, device):
    check(case, device, choices)
    if choices == "template":
        function, args = case(device)
        steps = kinds(report_of(function, *args, choices=choices))
        assert "template" in steps
        assert "library" not in steps


@pytest.mark.parametrize("choices", ["template", "library"])
def test_operand_beyond_int32(choices, device):
    check(cases.large_operand_beyond_int32, device, choices)
