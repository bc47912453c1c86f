"""A later process takes traces and kernels from the caches, and never one that does not fit."""

import contextlib
import io
import os
import subprocess
import sys
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.utils import counters
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import rabbet
import test_returned_logits as returned
from comparison import UNTUNED, compiled, whole
from rabbet import backend
from rabbet.backend import compile_graph
from rabbet.warm_start import key, pickling


@pytest.fixture
def trace_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("traces")


@pytest.fixture(autouse=True)
def trace_lookups(trace_folder, monkeypatch):
    """Unlike the other tests, these find what they have saved."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(trace_folder))


def afresh(function, *args, **options):
    """Compiles and calls it as a new process would. Gives the function, its result, and whether
    its trace came from the cache."""
    torch.compiler.reset()
    counters.clear()
    run = compiled(function, **options)
    result = run(*args)
    return run, result, counters["aot_autograd"]["autograd_cache_hit"] > 0


def is_hit(function, *args, **options):
    return afresh(function, *args, **options)[2]


def loaded(function, *args, **options):
    """The function as a second process has it."""
    assert not is_hit(
        function, *[x.detach().clone().requires_grad_(x.requires_grad) for x in args], **options
    )
    run, _, was_hit = afresh(function, *args, **options)
    assert was_hit
    return run


def with_host_calls(x):
    table = torch.tensor([1.0, -2.0, 0.1, 4.0], device=x.device)
    return x.mode(0).values + torch.rand_like(x[0]), x[:, :4] * table, x.t()


def with_attention(x):
    heads = x.view(1, 1, -1, 16).to(torch.float32 if x.is_cpu else torch.bfloat16)
    return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)


def with_branch(x):
    return torch.cond(x.sum() > 0, lambda x: x * 2, lambda x: x.mode(0)[0] + x, (x,))


def with_complex(x):
    return torch.view_as_complex(x.view(-1, 8, 2)) * 2j


@pytest.mark.parametrize("function", [with_host_calls, with_attention, with_branch, with_complex])
def test_a_loaded_graph_gives_eagers_results_at_other_sizes(device, function):
    x = whole(device, 6, 16)
    torch._dynamo.mark_dynamic(x, 0)
    assert not is_hit(function, x)
    run, _, was_hit = afresh(function, x)
    assert was_hit
    for x in (whole(device, 6, 16).abs(), -whole(device, 7, 16).abs()):
        torch.manual_seed(1)
        want = function(x)
        torch.manual_seed(1)
        with torch.compiler.set_stance("fail_on_recompile"):
            torch.testing.assert_close(run(x), want, check_stride=True)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_loaded_graph_trains(device, mode):
    def loss(x, w):
        return checkpoint(lambda x: (x @ w).relu(), x, use_reentrant=False).sum()

    x, w = whole(device, 8, 16), whole(device, 16, 8).requires_grad_()
    run = loaded(loss, x, w, mode=mode)
    for _ in range(3):
        x = whole(device, 8, 16)
        assert torch.equal(*(torch.autograd.grad(f(x, w), w)[0] for f in (run, loss)))


def test_a_loaded_backward_graph_writes_over_a_saved_value_unless_retained(device):
    def scaled(x, w, scale):
        return (x @ w) * scale

    x, w, scale = whole(device, 8, 16), whole(device, 16, 8), whole(device, 8, 8).requires_grad_()
    result = loaded(scaled, x, w, scale)(x, w, scale)
    saved = [value.data_ptr() for value in result.grad_fn.saved_tensors]
    for retains in True, False:
        (gradient,) = torch.autograd.grad(result, scale, scale.detach(), retain_graph=retains)
        assert torch.equal(gradient, (x @ w) * scale)
        assert (gradient.data_ptr() in saved) != retains


def test_a_loaded_backward_graph_keeps_tangents():
    x = whole("cpu", 8).requires_grad_()
    y = loaded(lambda x: x * 3, x)(x)
    with forward_ad.dual_level(), pytest.warns(RuntimeWarning, match="forward-mode"):
        (gradient,) = torch.autograd.grad(y, x, forward_ad.make_dual(torch.ones(8), torch.ones(8)))
        assert forward_ad.unpack_dual(gradient).tangent.tolist() == [3] * 8


def shift(a, b):
    a.add_(1)
    return a + b


def test_inputs_that_share_memory_take_no_trace_of_separate_ones():
    run = loaded(shift, torch.zeros(4), torch.zeros(4))
    base = torch.zeros(6)
    with pytest.warns(RuntimeWarning, match="shares memory"):
        assert run(base[:4], base[2:]).tolist() == [2, 2, 1, 1]
    for start in (2, 1, 2):
        ours, eagers = torch.zeros(6), torch.zeros(6)
        _, result, was_hit = afresh(shift, ours[:4], ours[start : start + 4])
        assert not was_hit and torch.equal(result, shift(eagers[:4], eagers[start : start + 4]))


def test_what_tracing_assumed_of_sizes_is_checked():
    def flatten(x):  # a view if the rows are whole, and else a copy
        return x[:, :8].reshape(-1) + 1

    for width, hits in ((8, False), (12, False), (8, True), (13, True)):
        x = whole("cpu", 3, width)
        run, result, was_hit = afresh(flatten, x, dynamic=True)
        assert was_hit == hits and torch.equal(result, flatten(x))
        other = whole("cpu", 3, 20 - width)
        if hits:
            assert torch.equal(run(other), flatten(other))


def test_a_float_that_changes_is_not_kept():
    def scale(x, factor):
        return F.leaky_relu(x, factor) + factor

    x = whole("cpu", 8)
    for first in (0.5, 0.25, 0.5):
        run, result, _ = afresh(scale, x, first, dynamic=True)
        assert torch.equal(result, scale(x, first)) and torch.equal(run(x, 2.0), scale(x, 2.0))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, number: F.layer_norm(x, (8,), eps=2 * number) * number,
        lambda x, number: F.layer_norm(x, (8,), eps=number) * number,
    ],
    ids=["in a formula", "itself"],
)
def test_a_trace_is_kept_for_the_value_that_dynamo_took_of_a_float(function):
    x = whole("cpu", 8)
    for number, hits in ((0.5, False), (1.0, False), (0.5, True)):
        _, result, was_hit = afresh(function, x, number, dynamic=True)
        torch.testing.assert_close(result, function(x, number))
        assert was_hit == hits


def test_a_float_that_must_be_fixed_costs_no_trace_the_second_time():
    def scale(x, slope, shift):
        return F.leaky_relu(x, slope) + shift

    x = whole("cpu", 8)
    for traces in (2, 0):
        run, _, _ = afresh(scale, x, 0.5, 0.25, dynamic=True)
        assert counters["aot_autograd"]["autograd_cache_miss"] == traces
    with torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(run(x, 0.5, 3.0), scale(x, 0.5, 3.0))
    assert torch.equal(run(x, 2.0, 3.0), scale(x, 2.0, 3.0))


def embed(tokens, table, power, epsilon, factor):
    rows = F.embedding(tokens, table, norm_type=power)
    return F.layer_norm(rows, (8,), eps=epsilon) * factor


@pytest.mark.parametrize("is_trained", [False, True])
def test_floats_that_are_plainly_fixed_cost_no_second_reading(is_trained):
    seen = []

    def backend(module, inputs):
        run = compile_graph(module, inputs, options=UNTUNED)
        seen.append(sum(isinstance(x, torch.Tensor) and x.dim() == 0 for x in inputs))
        return run

    tensors = torch.tensor([2, 0, 1]), whole("cpu", 4, 8).requires_grad_(is_trained)
    run = torch.compile(embed, backend=backend, dynamic=True)
    with mock.patch.object(TensorifyScalarRestartAnalysis, "__init__", side_effect=AssertionError):
        for floats in ((2.0, 0.5, 0.25), (2.0, 0.5, 3.0)):
            torch.testing.assert_close(run(*tensors, *floats), embed(*tensors, *floats))
    assert seen == [1]  # one graph, and only the factor is passed to it
    torch.testing.assert_close(run(*tensors, 2.0, 4.0, 3.0), embed(*tensors, 2.0, 4.0, 3.0))
    assert seen == [1, 1]


@contextlib.contextmanager
def changed(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


def set_tf32(precision):
    torch.backends.cuda.matmul.fp32_precision = precision


def views(x):
    return x.t()


def test_every_setting_and_option_has_its_own_entry(monkeypatch):
    x = whole("cpu", 4, 4)
    loaded(views, x)
    for setting in (
        changed(torch.use_deterministic_algorithms, True, False),
        changed(set_tf32, "tf32", torch.backends.cuda.matmul.fp32_precision),
        changed(torch.set_default_dtype, torch.float64, torch.float32),
        torch.autocast("cpu", torch.bfloat16),
        torch.autocast("cpu", torch.float16),
        sdpa_kernel(SDPBackend.MATH),
        torch._functorch.config.patch(activation_memory_budget=0.5),
        torch.compiler.config.patch(cache_key_tag="other"),
    ):
        with setting:
            assert not is_hit(views, x)
    for options in (
        {"tune": "full"},
        {"choices": "library"},
        {"target": "cpu"},
        {"sibling_limit": 1},
        {"strict": True},
        {"random": "fused"},
        {"mode": "reduce-overhead"},
        {"fx_graph_cache": False},
    ):
        assert not is_hit(views, x, **options), options
    for other in (x.t(), x.double(), whole("cpu", 5, 4)[1:], x.clone().requires_grad_()):
        assert not is_hit(views, other)
    assert is_hit(views, x)
    with torch.compiler.config.patch(force_disable_caches=True):
        assert not is_hit(views, x)
    monkeypatch.setattr(key, "BUILD", "another")
    assert not is_hit(views, x)


def test_code_outside_the_key_is_traced_each_time(monkeypatch):
    x = torch.ones(4)
    for factor in (2, 3):
        with torch.library._scoped_library("warm", "FRAGMENT") as library:
            library.define("scale(Tensor x) -> Tensor")
            library.impl("scale", lambda x, n=factor: x * n, "CompositeImplicitAutograd")
            assert afresh(lambda x: torch.ops.warm.scale(x), x)[1].tolist() == [factor] * 4

        scale = torch.compiler.allow_in_graph(lambda x, n=factor: x * n)
        function = lambda x, scale=scale: checkpoint(scale, x, use_reentrant=False)  # noqa: E731
        assert afresh(function, x)[1].tolist() == [factor] * 4

    loaded(views, x)
    table = torch._decomp.decomposition_table
    monkeypatch.setitem(table, torch.ops.aten.hardswish.default, lambda x: x)
    assert not is_hit(views, x)


def test_ordered_effects_still_happen(capfd):
    def noisy(x):
        torch.ops.aten._print("heard")
        return x.t()

    for _ in range(2):
        afresh(noisy, torch.ones(2, 2))
        assert capfd.readouterr().out == "heard\n"


def test_warnings_are_given_again(monkeypatch):
    def scan(x):
        return torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x + 2, (x,))

    monkeypatch.setattr(rabbet.control_flow, "_STEERING", {})
    for hits in (False, True):
        with pytest.warns(RuntimeWarning, match="runs uncompiled"):
            _, result, was_hit = afresh(scan, torch.ones(2))
        assert was_hit == hits and result.tolist() == [2, 2]


def test_damaged_or_exposed_entries_are_not_used(trace_folder):
    x = whole("cpu", 4, 4)
    loaded(views, x)
    trace_folder.chmod(0o777)
    assert not is_hit(views, x)
    trace_folder.chmod(0o700)

    (entry,) = trace_folder.glob("aotautograd/*/*")
    content = bytearray(entry.read_bytes())
    content[content.index(key.BUILD.encode()) + 200] ^= 1
    entry.write_bytes(content)
    _, result, was_hit = afresh(views, x)
    assert not was_hit and torch.equal(result, x.t())


def saved_ahead(function, *args, **options):
    with torch._dynamo.config.patch(enable_aot_compile=True):
        ahead = compiled(function, **options).aot_compile((args, {}))
    return type(ahead).serialize(ahead)


def load_ahead(saved):
    return torch.compiler.load_compiled_function(
        io.BytesIO(getattr(saved, "serialized_data", saved)), f_globals={"torch": torch}
    )


def weighted(x, w):
    return (x * w).sum()


def test_a_function_compiled_ahead_trains_and_checks_its_calls(device, monkeypatch):
    x, w = whole(device, 8), whole(device, 8).requires_grad_()
    saved = saved_ahead(weighted, x, w)
    assert torch.equal(torch.autograd.grad(load_ahead(saved)(x, w), w)[0], x)

    run = load_ahead(saved_ahead(shift, torch.zeros(4), torch.zeros(4)))
    assert run(torch.zeros(4), torch.ones(4)).tolist() == [2] * 4
    base = torch.zeros(6)
    with pytest.warns(RuntimeWarning), pytest.raises(rabbet.Error, match="uncompiled graph"):
        run(base[:4], base[2:])

    monkeypatch.setattr(pickling, "BUILD", "another")
    with pytest.raises(rabbet.Error, match="another build"):
        load_ahead(saved)


def leaky(x, epsilon, slope, factor):
    return torch.nn.functional.leaky_relu(torch.layer_norm(x, (8,), eps=epsilon), slope) * factor


def test_a_function_compiled_ahead_for_any_size_guards_the_floats_that_it_fixes():
    run = load_ahead(saved_ahead(leaky, whole("cpu", 3, 8), 0.5, 0.25, 2.0, dynamic=True))
    x = whole("cpu", 5, 8)
    torch.testing.assert_close(run(x, 0.5, 0.25, 3.0), leaky(x, 0.5, 0.25, 3.0))
    for floats in ((4.0, 0.25, 3.0), (0.5, 0.75, 3.0)):
        with pytest.raises(RuntimeError, match="GuardManager check failed"):
            run(x, *floats)


def test_a_damaged_pack_of_kernels_warns(trace_folder):
    (trace_folder / "rabbet-packs").mkdir()
    (trace_folder / "rabbet-packs" / "cut.pack").write_bytes(rabbet._native.pack_used_cache()[:-1])
    with pytest.warns(RuntimeWarning, match="cut.pack.*damaged"):
        afresh(views, torch.ones(2, 2))


PROCESS = """
import pathlib, sys, torch
from torch._dynamo.utils import counters

def layer(x, w):
    return (x @ w).relu()

def scaled(x):
    return x * 3

folder, x = pathlib.Path(sys.argv[1]), torch.ones(8, 8, device=sys.argv[2])
torch._dynamo.config.enable_aot_compile = True
is_first = not (folder / "artifacts").exists()
if not is_first:
    assert "rabbet" not in sys.modules
    torch.compiler.load_cache_artifacts((folder / "artifacts").read_bytes())
print(torch.compile(layer, backend="rabbet")(x, x).sum().item())
print(counters["aot_autograd"]["autograd_cache_hit"])
if is_first:
    (folder / "artifacts").write_bytes(torch.compiler.save_cache_artifacts()[0])
    ahead = torch.compile(scaled, backend="rabbet", fullgraph=True).aot_compile(((x,), {}))
    ahead.save_compiled_function(str(folder / "ahead"))
else:
    with open(folder / "ahead", "rb") as file:
        print(torch.compiler.load_compiled_function(file)(x).sum().item())
    try:
        torch.compile(lambda x: x.sin(), backend="rabbet")(x.cpu())
    except RuntimeError as error:
        print(str(error).partition(":")[0])
"""


def test_another_machine_starts_warm_with_no_compiler(tmp_path, device):
    (tmp_path / "serve.py").write_text(PROCESS)

    def run_on(machine, **environment):
        environment["RABBET_CACHE_DIR"] = str(tmp_path / machine / "rabbet")
        environment["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path / machine / "torch")
        command = [sys.executable, tmp_path / "serve.py", tmp_path, device]
        done = subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    assert run_on("first") == ["512.0", "0"]
    assert run_on("second", CXX="no-such-compiler") == ["512.0", "1", "192.0", "no C++ compiler"]


def test_a_loaded_trace_has_the_backward_graph_of_the_loss_alone(device):
    x, w, y = returned.operands(device)
    with mock.patch.object(backend, "is_for_gpu", return_value=True):
        run = loaded(returned.plain, x, w, y)
    for use in returned.USES:
        returned.assert_eagers_gradients(run, returned.plain, use, x, w, y)
    assert not returned.fills_logits_with_zeros(run(x, w, y)[0])
