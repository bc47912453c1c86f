"""What Rabbet does not lower, PyTorch runs in the middle of the plan."""

import pytest
import torch
import torch.nn.functional as F

import rabbet
from comparison import assert_matches_eager, compiled, kinds, left_to_host, report_of, whole

EVENTS = []
KEPT = []


@torch.library.custom_op("rabbet_tests::skewed", mutates_args=())
def skewed(x: torch.Tensor) -> torch.Tensor:
    """Its real result is transposed in memory and not aligned, whatever its fake one says."""
    pool = x.new_empty(x.numel() + 1)
    return pool[1:].view(x.shape[::-1]).t().copy_(x)


@torch.library.custom_op("rabbet_tests::too_short", mutates_args=())
def too_short(x: torch.Tensor) -> torch.Tensor:
    return x[1:].clone()


@torch.library.custom_op("rabbet_tests::strides_of", mutates_args=())
def strides_of(x: torch.Tensor) -> torch.Tensor:
    return torch.tensor(x.stride(), device=x.device)


@torch.library.custom_op("rabbet_tests::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


@torch.library.custom_op("rabbet_tests::record", mutates_args=())
def record(x: torch.Tensor, label: str) -> None:
    if label == "fail":
        raise KeyError("from the host")
    EVENTS.append((label, x.sum().item()))


@torch.library.custom_op("rabbet_tests::keep", mutates_args=())
def keep(x: torch.Tensor) -> torch.Tensor:
    KEPT.append(x.detach())
    return x + 1


keep.register_fake(torch.empty_like)
skewed.register_fake(torch.empty_like)
too_short.register_fake(torch.empty_like)
strides_of.register_fake(lambda x: x.new_empty(x.dim(), dtype=torch.int64))
record.register_fake(lambda x, label: None)
record.register_effect(torch._library.effects.EffectType.ORDERED)


@torch.library.custom_op("rabbet_test::sum_and_order", mutates_args=())
def sum_and_order(terms: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    return sum(terms), terms[-1].argsort(stable=True)


sum_and_order.register_fake(lambda terms: (sum(terms), terms[-1].long()))


def test_calls_with_several_results_and_lists_of_operands(device):
    def f(x):
        total, order = sum_and_order([x, x * 2])
        return total + 1, order

    x = whole(device, 3, 7)
    assert_matches_eager(f, x)
    report = report_of(f, x)
    assert left_to_host(report) == {"rabbet_test.sum_and_order"}
    assert all(step["reason"] for step in report["steps"] if step["kind"] == "host")


def test_convolution_and_attention(device):
    def f(x, w):
        y = F.conv2d(x * 2, w, padding=1).relu().to(memory_format=torch.channels_last)
        q = F.max_pool2d(y, 2).flatten(2)[None] / 64
        return y, F.scaled_dot_product_attention(q, q, q, is_causal=True) * 2

    assert_matches_eager(f, whole(device, 2, 3, 8, 8), whole(device, 4, 3, 3, 3))


def test_tensors_that_the_graph_cannot_hold(device):
    def f(x, z):
        rotated = torch.view_as_complex((x * 2).view(3, 2, 2)) * z.conj()
        z.mul_(2)
        return torch.view_as_real(rotated).flatten(1) + 1, rotated, x.to(torch.uint16), z.imag + 1

    z = torch.randn(2, dtype=torch.complex64, device=device)
    assert_matches_eager(f, whole(device, 3, 4).abs(), z)


def test_results_that_alias_their_operands(device):
    def f(x):
        y = x * 2
        return y, y[1:].view(torch.int32), y.view(torch.int32) + 1, x[1:].view(torch.int32)

    assert_matches_eager(f, whole(device, 3, 5))


def test_an_alias_of_an_input_sees_it_before_its_update(device):
    def f(x):
        before = torch.view_as_complex(x) * 1
        x.mul_(2)
        return before

    assert_matches_eager(f, whole(device, 3, 2))


def test_sizes_and_numbers_that_depend_on_data(device):
    def f(x):
        positive = (x * 2)[x > 0]
        return positive + 1, positive.sum() * x, x * x.long().max().item(), positive.shape[0]

    patches = {"capture_dynamic_output_shape_ops": True, "capture_scalar_outputs": True}
    with torch._dynamo.config.patch(patches):
        assert_matches_eager(f, whole(device, 3, 5))


def test_random_calls_keep_their_order_and_are_not_merged(device):
    def f(x):
        first, second = torch.rand_like(x), torch.rand_like(x)
        return second * 2, first * 2, F.dropout(x * 2, 0.5)

    assert_matches_eager(f, whole(device, 3, 5), tune="fast")


def test_effects_happen_once_and_in_order(device):
    def f(x):
        record(x * 2, "first")
        record(x, "second")
        return x * 2

    EVENTS.clear()
    compiled(f, tune="fast")(torch.ones(3, 5, device=device))
    assert EVENTS == [("first", 30), ("second", 15)]


def test_higher_order_operations(device):
    def f(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)) * 2

    for sign in (1, -1):
        assert_matches_eager(f, torch.full((3, 5), sign * 0.5, device=device))


def test_a_custom_operation_that_writes_to_its_operand(device):
    def f(x):
        y = x * 2
        double_(y[1:])
        double_(x)
        return y * 2

    assert_matches_eager(f, whole(device, 3, 5))


def test_a_graph_that_replaces_an_inputs_storage(device):
    def f(x, y):
        x.data = y * 2
        return x * 2

    assert_matches_eager(f, whole(device, 3, 5), whole(device, 3, 5))


def test_operands_have_eagers_strides(device):
    def f(x):
        y = x.t() * 2
        return strides_of(y), strides_of(y[::2]), strides_of(y[:1].expand(4, -1))

    assert_matches_eager(f, whole(device, 3, 5))


def test_a_result_with_other_strides_is_copied(device):
    x = whole(device, 3, 5)
    torch.testing.assert_close(compiled(lambda x: skewed(x) * 2)(x), x * 2)


def test_a_result_of_another_shape_is_an_error(device):
    with pytest.raises(rabbet.Error, match=r"is torch.float32 \[2, 5\].*traced with.*\[3, 5\]"):
        compiled(lambda x: too_short(x) * 2)(whole(device, 3, 5))


def test_an_exception_passes_through(device):
    def f(x):
        record(x, "fail")
        return x * 2

    with pytest.raises(KeyError, match="from the host"):
        compiled(f)(whole(device, 3, 5))


def test_a_product_of_integers():
    def f(a):
        return a @ a.t() + 1

    a = whole("cpu", 3, 5, dtype=torch.int64)
    assert_matches_eager(f, a)
    assert left_to_host(report_of(f, a)) == {"aten.mm"}


def test_tensors_on_the_cpu_beside_the_devices(device):
    def f(x, scalar, vector):
        scalar.add_(1)
        return x * (scalar * 2), scalar * 2, (vector + 1).to(device) * x, (x * 2).cpu() + vector

    assert_matches_eager(f, whole(device, 3, 5), torch.tensor(2.0), whole("cpu", 5))


def test_a_device_that_rabbet_has_no_target_for():
    result = compiled(lambda x: (x @ x.t()).relu())(torch.empty(3, 5, device="meta"))
    assert (result.device.type, result.shape) == ("meta", (3, 3))


def test_a_custom_operation_may_keep_its_operands(device):
    def f(x):
        return keep(keep(keep(x * 2) * 2) * 2) * 2

    def kept_by(function):
        KEPT.clear()
        for x in inputs:
            function(x)
        return list(KEPT)

    inputs = whole(device, 2, 8, 8)
    torch.testing.assert_close(kept_by(compiled(f)), kept_by(f))


def test_a_branch_that_the_first_call_skips_may_keep_its_operands(device):
    def f(x):
        for _ in range(3):
            x = torch.cond(x.sum() > 0, lambda t: keep(t), lambda t: t * 2, (x * 2,))
        return x * 2

    run, ones = compiled(f), torch.ones(8, 8, device=device)
    run(-ones)
    KEPT.clear()
    run(ones)
    assert [kept.mean().item() for kept in KEPT] == [2, 6, 14]


def test_jagged_tensors(device):
    def f(x, w):
        return torch.nn.functional.linear(x * 2, w).relu()

    run, w = compiled(f), whole(device, 4, 3).requires_grad_()
    for lengths in ((2, 3), (4, 1, 2)):
        x = torch.nested.nested_tensor([whole(device, n, 3) for n in lengths], layout=torch.jagged)
        got, want = run(x, w), f(x, w)
        assert got.shape == want.shape
        torch.testing.assert_close(got.values(), want.values())
        torch.testing.assert_close(*(torch.autograd.grad(y.values().sum(), w) for y in (got, want)))


def test_a_clone_of_a_new_result_takes_its_memory(device):
    def alone(x):
        return torch.linalg.solve_triangular(x, x, upper=True).unsqueeze(0).clone()

    def beside_the_original(x):
        solved = torch.linalg.solve_triangular(x, x, upper=True)
        return solved.clone(), solved.t()

    x = torch.eye(4, device=device) + 1
    for function, steps in ((alone, ["host"]), (beside_the_original, ["host", "loop"])):
        assert_matches_eager(function, x)
        assert kinds(report_of(function, x)) == steps
