"""What fuses, as the report shows it, and that fusing changes no answer."""

import pytest
import torch
import torch.nn.functional as F

import rabbet
from comparison import (
    assert_matches_eager,
    compiled,
    copies,
    kinds,
    needs_gpu,
    product_kinds,
    report_of,
    whole,
)
from workloads import WORKLOADS, Maker, qkv


def workload(name, device):
    return WORKLOADS[name][1](Maker(device))


def product_dtype(device):
    return torch.bfloat16 if device == "cuda" else torch.float32


def named(group):
    return [name for name, (its_group, _) in WORKLOADS.items() if its_group == group]


@pytest.mark.parametrize("name", [*named("epilogue"), *named("horizontal"), *named("reduction")])
def test_a_workload_is_one_product_kernel(name, device):
    function, args = workload(name, device)
    report = report_of(function, *args, choices="template")
    steps = kinds(report)
    if name == "nearest_distance":  # the centres alone are reduced first
        assert steps.pop(0) == "loop"
    assert steps == ["template"] or (name in named("reduction") and steps == ["template", "loop"])
    if name in ("cross_entropy", "nearest_distance") and device == "cuda":
        assert report["arena_bytes"] < len(args[0]) * len(args[1]) * args[0].element_size() / 10


@pytest.mark.parametrize("name", ["cross_entropy", "nearest_distance"])
def test_a_reduced_product_takes_a_tenth_of_its_memory_on_the_cpu(name):
    function, args = workload(name, "cpu")
    report = report_of(function, *args, choices="template")
    assert report["arena_bytes"] < len(args[0]) * len(args[1]) * 4 / 10


@pytest.mark.parametrize("name", ["relu_and_mask", "gelu_keep_preactivation"])
def test_own_and_library_choices_are_timed_for_several_outputs(name, device):
    function, args = workload(name, device)
    (region,) = report_of(function, *args, tune="fast")["regions"]
    timed = {choice["kind"] for choice in region["choices"] if choice["microseconds"]}
    assert timed == product_kinds(device)
    for choices in ("template", "library"):
        assert not copies(report_of(function, *args, choices=choices))


def test_hoppers_product_takes_an_aligned_copy_of_odd_lines():
    x, w = (whole("cpu", *shape, dtype=torch.bfloat16) for shape in ((256, 1001), (1001, 128)))
    report = report_of(torch.mm, x, w, target="cuda:sm_90a", choices="template")
    assert kinds(report) == ["loop", "template"]
    assert "start on 16 bytes" in copies(report)[0]["reason"]
    assert not report["refusals"]


def test_siblings_are_counted_limited_and_may_run_apart(device):
    args = [whole(device, n, 64, dtype=product_dtype(device)) for n in (72, 128, 64, 64)]
    report = report_of(qkv, *args)
    assert report["sibling_groups"] == [3]
    assert any(choice["name"].startswith("apart:") for choice in report["regions"][0]["choices"])
    assert report_of(qkv, *args, sibling_limit=2)["sibling_groups"] == [2]
    assert len(report_of(qkv, *args, sibling_limit=1)["regions"]) > 1


def stable_logsumexp(g):
    highest = g.amax(-1, keepdim=True)
    return (g - highest).exp().sum(-1).log() + highest.squeeze(-1)


def total(g, dim=-1):
    return g.abs().sum(dim, keepdim=True) + 1


FUSED_CHAINS = {
    "feedback": lambda g: (g / total(g), total(g) / (g + 0.25), (g + total(g)).sqrt(), total(g)),
    "product": lambda g: ((g / 8).prod(-1), g.relu()),
    "stable_logsumexp": stable_logsumexp,
    "two_readers_of_a_row_sum": lambda g: (
        (sums := g.flatten(1).unflatten(0, (-1, 8)).sum(1)) + 1,
        sums.abs().sqrt(),
    ),
}
OTHER_CHAINS = {
    "lgamma": lambda g: (g.abs() + 1).lgamma().sum(-1),
    "bitcast": lambda g: g.view(torch.int32).amax(-1),
    "mutation": lambda g: g.add_(1).mul_(g.amax(-1, keepdim=True)).sum(-1),
    "mixed_groups": lambda g: g / total(g) / total(g.flatten(1)).unsqueeze(-1),
}


@pytest.mark.parametrize("name", [*FUSED_CHAINS, *OTHER_CHAINS])
def test_a_chain_after_a_product(name, device):
    chain = (FUSED_CHAINS | OTHER_CHAINS)[name]

    def f(x, w):
        return chain(F.linear(x, w).float().unflatten(1, (-1, 8)))

    args = [whole(device, n, 16, dtype=product_dtype(device)) for n in (136, 128)]
    assert_matches_eager(f, *args, choices="template")
    if name in FUSED_CHAINS:
        assert kinds(report_of(f, *args, choices="template")) == ["template"]


def test_a_chain_after_a_product_with_swapped_operands(device):
    def f(x, w):
        return (w @ x.t()).t().float().unflatten(1, (-1, 8)).amax(-1)

    args = [whole(device, n, 16, dtype=product_dtype(device)) for n in (136, 128)]
    assert_matches_eager(f, *args, choices="template")


@pytest.mark.parametrize("choices", ["template", "library"])
def test_a_residual_of_one_row_is_added_in_place(choices, device):
    def f(h, a, w):
        h += a @ w

    shapes = (1, 256), (1, 2048), (2048, 256)
    assert_matches_eager(f, *(whole(device, *shape) for shape in shapes), choices=choices)


def test_a_value_has_the_same_bits_in_every_kernel(device):
    def f(a, b, c):
        q = a * b
        y = q + c
        return (y - y.min()).sqrt(), (y == y.amax(0)).sum(1), q.mean(0)

    assert_matches_eager(f, *(torch.randn(shape, device=device) for shape in [(64, 256), 256, ()]))


def test_no_element_lies_below_the_minimum_of_narrow_floats(device):
    def f(x):
        y = x * 1.37
        lowest = y.amin(0)
        return (y - lowest).sqrt().sum(1), lowest

    sums, _ = compiled(f)(torch.randn(64, 256, device=device).bfloat16())
    assert not sums.isnan().any()


def test_a_clone_reaches_the_host_aligned(device):
    @torch.library.custom_op("test::misalignment", mutates_args=())
    def misalignment(x: torch.Tensor) -> torch.Tensor:
        return x + x.data_ptr() % 16

    misalignment.register_fake(torch.empty_like)
    assert_matches_eager(lambda x: misalignment(x[:, 1:].clone()), whole(device, 1, 65))


@needs_gpu
def test_a_guarded_integer_division_by_zero_is_no_fault_on_a_gpu():
    counts = torch.arange(5, device="cuda")
    assert_matches_eager(lambda n: torch.where(n > 0, 12 // n, 0), counts)


@pytest.mark.usefixtures("one_thread")
def test_tunings_survive_export_and_import(tmp_path, monkeypatch):
    monkeypatch.setenv("RABBET_CACHE_DIR", str(tmp_path / "cache"))
    args = whole("cpu", 24, 40), whole("cpu", 40, 48)
    assert report_of(torch.mm, *args, tune="fast")["choices_measured"] > 0
    assert rabbet.cache.export_tunings(tmp_path / "tunings.json") == 1
    rabbet.cache.clear()
    assert rabbet.cache.import_tunings(tmp_path / "tunings.json") == 1
    assert report_of(torch.mm, *args, tune="fast")["choices_measured"] == 0


def joined(y, extra, rows):
    both = torch.cat([y, extra])
    return both[:, :4] * both[:, 4:]


@pytest.mark.parametrize("move", [joined, lambda y, _, rows: y[rows]], ids=["joined", "gathered"])
def test_a_bias_is_added_before_a_moved_product_is_rounded(move, device):
    def f(x, w, bias, extra, rows):
        return move(F.linear(x, w, bias), extra, rows)

    x, w = torch.ones(2, 8, 8, device=device, dtype=torch.bfloat16)
    w[:, 0] = 1024  # so that every sum is 1031, which bf16 takes for 1032
    args = x, w, -w[:, 0], x[:1].clone(), torch.tensor([3, 0], device=device)
    torch.testing.assert_close(compiled(f)(*args), f(*args), atol=0, rtol=0)


@pytest.mark.parametrize("shapes", [((9, 2), (2, 20)), ((50, 3, 2), (50, 2, 1))], ids=str)
def test_a_product_of_two_terms_is_a_loop_on_the_cpu(shapes):
    def f(a, b):
        return (a @ b).relu()

    args = [torch.randn(shape) for shape in shapes]
    assert kinds(report_of(f, *args)) == ["loop"]
    assert_matches_eager(f, *args)
