"""The gradient of a linear layer's cross-entropy, over a vocabulary of odd size."""

import functools
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from comparison import assert_as_accurate, compiled, report_of
from rabbet import backend

VOCABULARY = 1027
BLOCK = 128  # of the saved exponentials


def plain(x, w, y):
    return F.cross_entropy(widened(F.linear(x, w)).flatten(0, 1), y)


def narrow(x, w, y):
    return F.cross_entropy(F.linear(x, w).flatten(0, 1), y, reduction="sum")


def smoothed_and_capped(x, w, y):
    logits = 30 * torch.tanh(widened(F.linear(x, w)) / 30)
    return F.cross_entropy(logits.flatten(0, 1), y, label_smoothing=0.1)


def capped(x, w, y):
    logits = 3 * torch.tanh(widened(F.linear(x, w)) / 3)
    return F.cross_entropy(logits.flatten(0, 1), y)


def smoothed_with_bias(x, w, y):
    logits = F.linear(x, w, w[:, 0] * 2) / 0.7
    return F.cross_entropy(logits.flatten(0, 1), y, label_smoothing=0.1)


def shifted_and_weighted(x, w, y):
    logits = widened(x @ w.T.contiguous())[:, :-1].reshape(-1, VOCABULARY)
    weights = torch.linspace(1, 2, VOCABULARY, dtype=logits.dtype, device=x.device)
    losses = F.nll_loss(logits.log_softmax(-1), y[2:], weights, reduction="none")
    return losses.square().sum()


def far_from_the_target(x, w, y):
    """Other logits lie hundreds above the target's, in several blocks of a row."""
    return plain(x * 64, w, y)


def smoothed_under_autocast(x, w, y):
    """A GPU's autocast keeps the log-probabilities in 16 bits, and widens them for each reader."""
    logarithms = F.linear(x, w).flatten(0, 1).log_softmax(1)
    wide = widened(logarithms)
    return 0.9 * F.nll_loss(wide, y) - 0.1 * logarithms.sum(1, dtype=wide.dtype).mean() / VOCABULARY


def beside_another_loss(x, w, y):
    return plain(x, w, y) + F.cross_entropy(widened(x.flatten(0, 1)), y % 16)


def hooked(x, w, y):
    logits = widened(F.linear(x, w))
    logits.register_hook(lambda gradient: gradient.clamp(-0.002, 0.002))
    return F.cross_entropy(logits.flatten(0, 1), y)


def with_z_loss(x, w, y):
    logits = widened(F.linear(x, w)).flatten(0, 1)
    return F.cross_entropy(logits, y) + logits.logsumexp(-1).square().mean() / 100


def beside_its_accuracy(x, w, y):
    logits = F.linear(x, w).flatten(0, 1)
    right = logits.argmax(1) == y
    return F.cross_entropy(widened(logits), y) + right.sum() * 0


WITHOUT_A_PASS = [
    beside_its_accuracy,
    plain,
    narrow,
    capped,
    smoothed_with_bias,
    shifted_and_weighted,
    far_from_the_target,
    smoothed_under_autocast,
    beside_another_loss,
]
WITH_A_PASS = [smoothed_and_capped, hooked, with_z_loss]


def widened(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def operands(device, rows=35):
    x = torch.randn(2, rows, 16, device=device).bfloat16()
    w = torch.randn(VOCABULARY, 16, device=device).div(4).bfloat16()
    y = torch.randint(VOCABULARY, (2 * rows,), device=device)
    y[::5] = -100
    return x.requires_grad_(), w.requires_grad_(), y


def gradients(function, x, w, y):
    loss = function(x, w, y)
    return loss, *torch.autograd.grad(loss, (x, w))


def saved_widths(function, *args):
    widths = []

    def note(saved):
        widths.extend(saved.shape[-1:])
        return saved

    with torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved):
        function(*args)
    return widths


def report_for_hopper(function):
    return report_of(gradients, function, *operands("cpu"), target="cuda:sm_90a")


@pytest.mark.parametrize("function", [plain, capped, smoothed_with_bias])
def test_the_backward_pass_takes_no_exponential(function):
    report = report_for_hopper(function)
    steps = report["steps"]
    products = [step["name"] for step in steps if step["kind"] == "template"]
    assert len(products) == 3
    first_backward = max(
        i for i, step in enumerate(steps) if "aten.nll_loss_forward" in step["ops"]
    )
    assert not [step["name"] for step in steps[first_backward + 1 :] if "exp" in step["name"]]
    assert "rabbet_guarded" in str(report["sources"])


def test_any_other_gradient_of_the_logits_is_pointwise():
    steps = report_for_hopper(smoothed_and_capped)["steps"]
    loops = [step for step in steps if "aten.nll_loss_backward" in step["ops"]]
    assert any("exp" in step["name"] for step in loops)
    assert not any("sum" in step["name"] for step in loops)


def assert_eagers_gradients(run, function, x, w, y):
    exact = gradients(function, x.double(), w.double(), y)
    results = zip(gradients(run, x, w, y), gradients(function, x, w, y), exact, strict=True)
    for ours, eagers, wanted in results:
        assert_as_accurate(ours, eagers, wanted)


@pytest.fixture
def as_on_a_gpu():
    with mock.patch.object(backend, "is_for_gpu", return_value=True):
        yield


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("function", WITHOUT_A_PASS + WITH_A_PASS)
def test_gradients_are_eagers(function, device):
    run = compiled(function, dynamic=False)
    assert_eagers_gradients(run, function, *operands(device))
    assert (BLOCK in saved_widths(run, *operands(device))) == (function in WITHOUT_A_PASS)


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize(
    ("function", "width"), [(shifted_and_weighted, BLOCK), (smoothed_and_capped, VOCABULARY + 5)]
)
def test_saved_rows_are_padded_at_any_length(function, width, device):
    run = compiled(function, dynamic=None)
    for rows in (35, 50):
        assert_eagers_gradients(run, function, *operands(device, rows))
    assert width in saved_widths(run, *operands(device))


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_retained_graph_gives_the_same_gradients_again(device):
    x, w, y = operands(device)
    loss = compiled(far_from_the_target)(x, w, y)
    first = torch.autograd.grad(loss, (x, w), retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(loss, (x, w)), first, rtol=0, atol=0)


@pytest.mark.usefixtures("as_on_a_gpu")
def test_the_ignored_class_may_change(device):
    def ignoring(x, w, y, ignored):
        return F.cross_entropy(widened(F.linear(x, w)).flatten(0, 1), y.abs(), ignore_index=ignored)

    run, args = compiled(ignoring), operands(device)
    for ignored in (7, 100):
        both = (functools.partial(function, ignored=ignored) for function in (run, ignoring))
        assert_eagers_gradients(*both, *args)


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_small_slope_does_not_underflow(device):
    def faint(x, w, y):
        return far_from_the_target(x, w, y) * 2**-60

    x, w, y = operands(device)
    assert_eagers_gradients(compiled(faint), faint, x, w, y)


@pytest.mark.usefixtures("as_on_a_gpu")
def test_rounding_the_exponentials_adds_no_bias_over_many_alike_rows(device):
    """As early in training: the rows' gradients nearly cancel, so a shared error stands out."""
    common = F.normalize(torch.randn(16, device=device), dim=0)
    x = (common + 0.05 * torch.randn(2, 4096, 16, device=device)).bfloat16().requires_grad_()
    heights = torch.linspace(9, -150, VOCABULARY, device=device).clamp(min=3)
    w = torch.randn(VOCABULARY, 16, device=device) / 4 + heights[:, None] * common
    w = w.bfloat16().requires_grad_()
    y = F.linear(x, w).flatten(0, 1).float().softmax(1).multinomial(1).flatten()
    ours, eagers = (gradients(f, x, w, y)[1].double() for f in (compiled(plain), plain))
    noise = (ours - eagers).norm()  # the size of a sum of independent errors
    assert (ours - eagers).sum((0, 1)).norm() < 3 * noise
