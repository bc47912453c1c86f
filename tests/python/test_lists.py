"""Lists of tensors: `_foreach` operations, optimizers and concatenations take a few launches."""

import pytest
import torch

from comparison import (
    assert_matches_eager,
    assert_runs_alike,
    compiled,
    copies,
    kinds,
    report_of,
    whole,
)

SHAPES = [(5, 16), (16,), (3, 7), (1,), (2, 4, 3, 3)]


def tensors(device, dtype=torch.float32, shapes=SHAPES):
    return [torch.randn(shape, device=device, dtype=dtype) for shape in shapes]


def parameters(device, dtype=torch.float32, shapes=SHAPES):
    """The same in each call. The last two are channels-last and unaligned."""
    torch.manual_seed(0)
    values = tensors(device, dtype, [*shapes, (2, 4, 3, 3), (20,)])
    values[-2] = values[-2].contiguous(memory_format=torch.channels_last)
    values[-1] = values[-1][1:]
    made = [torch.nn.Parameter(value) for value in values]
    for parameter in made:
        parameter.grad = torch.randn_like(parameter)
    return made


def state_of(optimizer):
    groups = optimizer.param_groups
    return [(p, optimizer.state[p]) for group in groups for p in group["params"]]


def assert_steps_alike(ours, eagers, step, count=2, before_each=lambda *_: None):
    for number in range(count):
        for optimizer in (ours, eagers):
            before_each(optimizer, number)
        step()
        eagers.step()
    torch.testing.assert_close(state_of(ours), state_of(eagers), check_device=False)


@pytest.mark.parametrize(
    ("kind", "options", "launches"),
    [
        (torch.optim.AdamW, {"foreach": True}, 2),
        (torch.optim.Adam, {"foreach": False, "weight_decay": 0.1, "amsgrad": True}, 2),
        (torch.optim.SGD, {"foreach": True, "momentum": 0.9, "weight_decay": 0.1}, 1),
        (torch.optim.RMSprop, {"foreach": True, "momentum": 0.5, "centered": True}, 1),
    ],
)
def test_an_optimizer_takes_a_few_launches_and_writes_in_place(kind, options, launches, device):
    ours, eagers = (kind(parameters(device), lr=0.01, **options) for _ in range(2))
    ours.step()
    eagers.step()
    assert_steps_alike(ours, eagers, compiled(ours.step, fullgraph=False, tune="fast"))

    report = report_of(ours.step, tune="fast")
    assert kinds(report) == ["loop"] * launches
    assert not copies(report)
    assert report["choices_measured"] == 0
    assert report["arena_bytes"] <= 2 * 256 * len(ours.state)  # two numbers for each tensor


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.AdamW, {"foreach": True}),
        (torch.optim.SGD, {"foreach": False, "momentum": 0.9}),
    ],
)
def test_a_float_learning_rate_changes_without_a_new_trace(kind, options, device):
    if kind is torch.optim.SGD and torch.__version__ < "2.12":
        pytest.skip("this PyTorch fixes a float that is only used negated")

    def schedule(optimizer, number):
        optimizer.param_groups[0]["lr"] = 0.1 / (number + 1)

    ours, eagers = (kind(parameters(device, shapes=[]), **options) for _ in range(2))
    ours.step()
    eagers.step()
    step = compiled(ours.step, fullgraph=False)
    assert_steps_alike(ours, eagers, step, before_each=schedule)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_steps_alike(ours, eagers, step, before_each=lambda x, n: schedule(x, n + 2))


def test_a_changing_rate_keeps_the_dtype_of_a_16_bit_scalar(device):
    def step(x, gradient, rate):
        return torch._foreach_add([x], [gradient], alpha=rate), x.add(gradient, alpha=rate)

    run = compiled(step, dynamic=True)
    x, gradient = (torch.tensor(n, device=device, dtype=torch.bfloat16) for n in (3, 4))
    assert_runs_alike(run, step, x, gradient, 0.5)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_runs_alike(run, step, x, gradient, 0.25)


@pytest.mark.parametrize(
    "update",
    [
        lambda a, b: torch._foreach_mul_([a, b, a], 2.0),
        lambda a, b: torch._foreach_add_([a, b], [b, a], alpha=2),
        lambda a, b: torch._foreach_add_([a[1:], b, a[:2]], [1.0, 2.0, 3.0]),
    ],
    ids=["twice", "crossed", "overlapping"],
)
def test_a_later_item_of_a_list_sees_the_update_of_an_earlier_one(update):
    """Only on the CPU does eager promise an order."""
    assert_matches_eager(update, whole("cpu", 5), whole("cpu", 5))


def test_tensors_of_any_sizes_and_constants_share_one_program(device):
    def source(sizes, factor):
        def scale(*xs):
            return torch._foreach_mul(xs, factor)

        arguments = tensors(device, shapes=[(64 * size,) for size in sizes])
        assert_matches_eager(scale, *arguments)
        (only,) = report_of(scale, *arguments)["sources"]
        return only["text"]

    first = source([1, 2, 3], 0.5)
    assert first.count("struct Program0") == 1
    assert source([7, 5, 9], 0.3) == first


def test_foreach_operations_take_lists_numbers_and_tensors(device):
    def mixed(scale, *all_tensors):
        xs, ys = all_tensors[:3], all_tensors[3:]
        sums = torch._foreach_add(xs, ys, alpha=2)
        torch._foreach_mul_(sums, [0.5, -2.0, 3.0])
        torch._foreach_addcmul_(sums, xs, ys, [1.0, 2.0, 0.25])
        torch._foreach_div_(sums, scale)
        torch._foreach_lerp_(xs, torch._foreach_clamp_min(sums, 0.0), 0.25)
        return torch._foreach_maximum(torch._foreach_neg(sums), ys), torch._foreach_pow(2.0, ys)

    shapes = [(4, 5), (), (0, 3)] * 2
    arguments = [torch.tensor(4.0, device=device), *tensors(device, shapes=shapes)]
    arguments[4][1, 2] = torch.nan
    assert_matches_eager(mixed, *arguments)
    assert set(kinds(report_of(mixed, *arguments))) == {"loop"}


def test_clipping_by_the_norm_of_all_gradients(device):
    def clip(held):
        return torch.nn.utils.clip_grad_norm_(held, 1.0, foreach=True)

    shapes = [(3, 7), (300, 200), (40001,), *[(8,)] * 70]
    ours, eagers = (parameters(device, shapes=shapes) for _ in range(2))
    torch.testing.assert_close(compiled(clip, tune="fast")(ours), clip(eagers))
    torch.testing.assert_close([p.grad for p in ours], [p.grad for p in eagers])
    assert len(kinds(report_of(lambda: clip(ours)))) <= 4


@pytest.mark.parametrize(("count", "dim"), [(3, 0), (6, 1), (150, 1)])
def test_a_stored_concatenation_is_one_kernel(count, dim, device):
    def join(*pieces):
        return torch.cat([x * 2 if i % 3 == 0 else x for i, x in enumerate(pieces)], dim)

    pieces = [whole(device, 8, 4 + 4 * (i % 3)) for i in range(count)]
    pieces = pieces if dim == 1 else [piece.T.contiguous() for piece in pieces]
    assert_matches_eager(join, *pieces)
    assert kinds(report_of(join, *pieces)) == ["loop"]
