"""A loss that is returned with its logits, which may or may not get a gradient of their own."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch._dynamo import compiled_autograd
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from comparison import assert_as_accurate, compiled, report_of
from rabbet import backend
from test_loss_gradients import BLOCK, VOCABULARY, operands, saved_widths, widened


@pytest.fixture(autouse=True)
def as_on_a_gpu():
    with mock.patch.object(backend, "is_for_gpu", return_value=True):
        yield


def plain(x, w, y):
    logits = F.linear(x, w)
    return F.cross_entropy(widened(logits).flatten(0, 1), y), logits


def capped(x, w, y):
    logits = 3 * torch.tanh(F.linear(x, w) / 3)
    return F.cross_entropy(widened(logits).flatten(0, 1), y), logits


def shifted_and_smoothed(x, w, y):
    logits = widened(F.linear(x, w, w[:, 0] * 2))
    loss = F.cross_entropy(logits[:, :-1].flatten(0, 1), y[2:], label_smoothing=0.1)
    return loss, logits


def with_hidden_states(x, w, y):
    hidden = x.sin()
    return *plain(hidden, w[:1024], y % 1024), hidden


def of_its_own_guesses(x, w, y):
    logits = F.linear(x, w)
    rows = widened(logits).flatten(0, 1)
    return F.cross_entropy(rows, (logits.flatten(0, 1) * 0).argmax(1) + y.abs()), logits


def with_another_head(x, w, y):
    return *plain(x, w, y), F.linear(x, w[:8])


def gated_by_themselves(x, w, y):
    """The loss's gradient reaches the logits in two parts."""
    logits = widened(F.linear(x, w))
    return F.cross_entropy((logits * logits.sigmoid()).flatten(0, 1), y), logits


def with_hidden_states_by_time(x, w, y):
    hidden = F.linear(x.transpose(0, 1).contiguous(), w[:16]).transpose(0, 1)
    return *plain(hidden.sin(), w, y), hidden.transpose(0, 1) * 2


def returned_by_time(x, w, y):
    logits = F.linear(x, w)
    by_time = logits.transpose(0, 1).contiguous()
    return F.cross_entropy(widened(logits).flatten(0, 1), y), by_time


def with_noise(x, w, y):
    loss, logits = plain(x, w, y)
    return loss, logits * torch.rand_like(logits)


FACTORED = [plain, capped, shifted_and_smoothed, with_hidden_states, returned_by_time]
USES = {
    "loss": lambda loss, logits, *others: loss,
    "logits": lambda loss, logits, *others: widened(logits).square().mean(),
    "all": lambda loss, *others: loss + sum(widened(x).square().mean() for x in others),
}


def gradients(function, use, x, w, y):
    results = function(x, w, y)
    return *results, *torch.autograd.grad(USES[use](*results), (x, w))


def assert_eagers_gradients(run, function, use, x, w, y):
    exact = gradients(function, use, x.double(), w.double(), y)
    both = (gradients(f, use, x, w, y) for f in (run, function))
    for ours, eagers, wanted in zip(*both, exact, strict=True):
        assert_as_accurate(ours, eagers, wanted)


class LargestZeros(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if operation is torch.ops.aten.zeros.default:
            self.elements = max(self.elements, result.numel())
        return result


def fills_logits_with_zeros(loss):
    with LargestZeros() as zeros:
        loss.backward()
    return zeros.elements >= 2 * VOCABULARY


@pytest.mark.parametrize(
    "function", [*FACTORED, of_its_own_guesses, with_another_head, gated_by_themselves]
)
def test_gradients_are_eagers_whichever_results_are_used(function, device):
    run = compiled(function, dynamic=False)
    for use in ("loss", "all", "logits", "loss"):
        assert_eagers_gradients(run, function, use, *operands(device))
    assert (BLOCK in saved_widths(run, *operands(device))) == (function in FACTORED)
    assert fills_logits_with_zeros(run(*operands(device))[0]) == (function is with_another_head)


def test_a_draw_from_the_logits_is_not_repeated(device):
    x, w, y = operands(device)
    x, w = (t.detach().float().requires_grad_() for t in (x, w))
    both = []
    for function in (compiled(with_noise), with_noise):
        torch.manual_seed(0)
        both.append(gradients(function, "all", x, w, y))
    torch.testing.assert_close(*both)


def test_a_soft_cap_saves_no_logits(device):
    assert VOCABULARY not in saved_widths(compiled(capped), *operands(device))[2:]


def test_the_loss_alone_takes_three_products_and_no_pass():
    report = report_of(gradients, plain, "loss", *operands("cpu"), target="cuda:sm_90a")
    products = [step for step in report["steps"] if step["kind"] == "template"]
    assert len(products) == 3


def test_lengths_may_change(device):
    run = compiled(shifted_and_smoothed, dynamic=None)
    for rows in (35, 50, 21):
        for use in ("loss", "all"):
            assert_eagers_gradients(run, shifted_and_smoothed, use, *operands(device, rows))
    assert BLOCK in saved_widths(run, *operands(device))


def test_a_retained_graph_serves_either_use(device):
    x, w, y = operands(device)
    run = compiled(plain)
    results = run(x, w, y)
    for use in ("loss", "logits", "loss", "all"):
        again = torch.autograd.grad(USES[use](*results), (x, w), retain_graph=True)
        torch.testing.assert_close(again, gradients(run, use, x, w, y)[-2:], rtol=0, atol=0)


def test_a_call_that_fails_leaves_the_next_its_zeros(device):
    x, w, y = operands(device)
    run, unpack = compiled(plain), mock.Mock(side_effect=MemoryError)
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved, unpack):
        results = run(x, w, y)
    with pytest.raises(MemoryError):
        results[0].backward(retain_graph=True)
    unpack.side_effect = lambda saved: saved
    again = torch.autograd.grad(USES["logits"](*results), (x, w))
    torch.testing.assert_close(again, gradients(run, "logits", x, w, y)[-2:], rtol=0, atol=0)


def test_pytorch_can_run_the_views_of_the_graph_for_the_loss(device):
    """It runs the backward graph itself under forward-mode differentiation."""
    x, w, y = operands(device)
    x, w = (t.detach().float().requires_grad_() for t in (x, w))
    expected = gradients(with_hidden_states_by_time, "loss", x, w, y)[-2:]
    loss, *_ = compiled(with_hidden_states_by_time)(x, w, y)
    torch.testing.assert_close(torch.autograd.grad(loss, (x, w), retain_graph=True), expected)
    with forward_ad.dual_level(), pytest.warns(RuntimeWarning, match="forward-mode"):
        torch.testing.assert_close(torch.autograd.grad(loss, (x, w)), expected)


def test_fp16_logits_get_no_zeros_either(device):
    x, w, y = operands(device)
    x, w = (t.detach().half().requires_grad_() for t in (x, w))
    run = compiled(plain)
    assert_eagers_gradients(run, plain, "loss", x, w, y)
    assert not fills_logits_with_zeros(run(x, w, y)[0])


def test_replayed_steps_serve_either_use(device):
    run = torch.compile(plain, backend="rabbet", mode="reduce-overhead")
    for use in ["loss"] * 4 + ["all"] * 3 + ["loss"]:
        assert_eagers_gradients(run, plain, use, *operands(device))


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_autograd_gets_its_zeros(dynamic, device):
    x, w, y = operands(device)
    torch._dynamo.mark_static(w)
    loss, _ = compiled(plain, dynamic=dynamic)(x, w, y)
    expected = torch.autograd.grad(loss, (x, w), retain_graph=True)
    with compiled_autograd._enable(torch.compile(backend="rabbet", fullgraph=True)):
        loss.backward()
    exact = gradients(plain, "loss", x.double(), w.double(), y)[-2:]
    for ours, plainly, wanted in zip((x.grad, w.grad), expected, exact, strict=True):
        assert_as_accurate(ours, plainly, wanted)


def test_a_whole_transformers_model_with_its_cache(device):
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    model = transformers.LlamaForCausalLM(config).to(device)
    tokens = torch.randint(VOCABULARY, (2, 12), device=device)
    expected = torch.autograd.grad(model(tokens, labels=tokens).loss, list(model.parameters()))
    run = compiled(model)
    assert not fills_logits_with_zeros(run(tokens, labels=tokens).loss)
    torch.testing.assert_close(tuple(p.grad for p in model.parameters()), expected)
    assert BLOCK in saved_widths(lambda: run(tokens, labels=tokens))
