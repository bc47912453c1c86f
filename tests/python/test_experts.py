"""Grouped products, the routing around them, and Transformers' expert layers."""

import pytest
import torch
import torch.nn.functional as F

import rabbet
from comparison import (
    UNTUNED,
    assert_as_accurate,
    assert_matches_eager,
    assert_none_found_wrong,
    compiled,
    kinds,
    left_to_host,
    report_of,
    whole,
)
from rabbet import grouped_products
from rabbet.host_choices import Timing

BF16 = torch.bfloat16


def ends_on(device, *ends):
    return torch.tensor(ends, dtype=torch.int32, device=device)


def grouped(x, weights, ends):
    if x.dtype != torch.float64:
        return torch._grouped_mm(x, weights.mT, ends)
    pieces = zip(x.tensor_split(ends[:-1].tolist()), weights, strict=True)
    return torch.cat([F.linear(rows, weight) for rows, weight in pieces])


def experts(x, chosen, share, gate_up, down):
    expert, order = chosen.flatten().sort(stable=True)
    every = torch.arange(len(down), device=x.device)
    ends = (expert <= every[:, None]).sum(-1, dtype=torch.int32)
    gate, up = grouped(x[order // chosen.size(1)], gate_up, ends).chunk(2, -1)
    y = grouped(F.silu(gate) * up, down, ends) * share.flatten()[order, None]
    return y[order.argsort()].view(*chosen.shape, -1).sum(1)


def layer_operands(device, tokens, count=6, width=64, hidden=40):
    """The second expert gets no token."""
    scores = torch.randn(tokens, count).index_fill(1, torch.tensor(1), -torch.inf)
    share, chosen = scores.softmax(-1).topk(2)
    gate_up, down = torch.randn(count, 2 * hidden, width), torch.randn(count, width, hidden)
    x, share, gate_up, down = (
        t.to(device, BF16) for t in (torch.randn(tokens, width), share, gate_up / 8, down / 6)
    )
    return [x, chosen.to(device), share, gate_up, down]


def widened(operands):
    return [x.double() if x.is_floating_point() else x for x in operands]


@pytest.mark.parametrize(
    ("left", "right"),
    [((48, 32), (3, 32, 24)), ((3, 24, 32), (32, 48)), ((24, 48), (48, 32))],
    ids=["rows", "columns", "k"],
)
def test_each_axis_can_be_grouped(device, left, right):
    def f(a, b, ends):
        return torch._grouped_mm(a, b, ends) + 1

    operands = whole(device, *left, dtype=BF16), whole(device, *right, dtype=BF16)
    assert_matches_eager(f, *operands, ends_on(device, 16, 16, 48), strict=True)


def test_without_offsets_it_is_a_batched_product(device):
    operands = whole(device, 3, 16, 32, dtype=BF16), whole(device, 3, 32, 8, dtype=BF16)
    assert_matches_eager(lambda a, b: torch._grouped_mm(a, b), *operands, strict=True)


def test_rows_past_the_last_end_are_zeros_and_bad_ends_stay_inside(device):
    x, weights = whole(device, 40, 16, dtype=BF16), whole(device, 3, 8, 16, dtype=BF16)
    run = compiled(grouped, strict=True)
    for given, meant in [((5, 5, 20), (5, 5, 20)), ((9, -4, 2**31 - 1), (9, 9, 40))]:
        exact = grouped(x[: meant[-1]].double(), weights.double(), torch.tensor(meant))
        got = run(x, weights, ends_on(device, *given))
        assert torch.equal(got, F.pad(exact, (0, 0, 0, 40 - meant[-1])).to(BF16))


def test_a_layer_trains_with_no_host_call(device):
    def results(function, operands):
        leaves = [x.requires_grad_() for x in operands if x.is_floating_point()]
        y = function(*operands)
        return [y, *torch.autograd.grad(y, leaves, torch.ones_like(y))]

    operands = layer_operands(device, 150)
    ours = results(compiled(experts, strict=True), operands)
    exact = results(experts, widened(x.detach() for x in operands))
    for triple in zip(ours, results(experts, operands), exact, strict=True):
        assert_as_accurate(*triple)
    assert not ours[-1][1].any()


def test_one_graph_serves_every_number_of_tokens(device):
    run = compiled(experts, strict=True)
    for number, tokens in enumerate((700, 3, 90)):
        operands = layer_operands(device, tokens)
        for x in operands[:3]:
            torch._dynamo.mark_dynamic(x, 0)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            assert_as_accurate(run(*operands), experts(*operands), experts(*widened(operands)))


def test_the_gate_and_the_gather_join_the_first_product(device):
    def f(x, order, gate_up, ends):
        gate, up = grouped(x[order], gate_up, ends).chunk(2, -1)
        return F.silu(gate) * up

    x, _, _, gate_up, _ = layer_operands(device, 50, count=3)
    operands = x, torch.randint(50, (200,), device=device), gate_up, ends_on(device, 7, 7, 200)
    report = report_of(f, *operands, choices="template", tune="fast")
    assert kinds(report) == ["template"]
    assert_none_found_wrong(report)


@pytest.mark.parametrize("model", ["Qwen3Moe", "Mixtral"])
def test_transformers_expert_layers_have_no_host_call(device, model):
    transformers = pytest.importorskip("transformers")
    config = getattr(transformers, f"{model}Config")(
        vocab_size=32,
        hidden_size=64,
        intermediate_size=48,
        moe_intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        num_local_experts=16,
        num_experts_per_tok=8 if model == "Qwen3Moe" else 2,
    )
    whole_model = getattr(transformers, f"{model}Model")(config).to(device, BF16).eval()
    layer, x = whole_model.layers[0].mlp, torch.randn(2, 150, 64, device=device, dtype=BF16)
    with torch.no_grad():
        report = report_of(layer, x, strict=True)
        assert any("aten._grouped_mm" in step["ops"] for step in report["steps"])
        # A router's scores that tie in bf16 may pick other experts, so the choice is given.
        share, chosen = torch.randn(300, 16, device=device).topk(config.num_experts_per_tok)
        operands = x.flatten(0, 1), chosen, share.to(BF16)
        got = compiled(layer.experts, strict=True)(*operands)
        eager = layer.experts(*operands)
        assert_as_accurate(
            got,
            eager,
            layer.experts.float()(
                *[t.float() if t.is_floating_point() else t for t in operands]
            ).double(),
        )


@pytest.mark.parametrize(("length", "descending"), [(2500, False), (33000, True)])
def test_long_sorts_beside_a_grouped_product_are_stable(device, length, descending):
    def f(keys, x, weights, ends):
        values, order = keys.sort(stable=True, descending=descending)
        return values, order, order.argsort(), grouped(x, weights, ends)

    keys = torch.randint(-20, 20, (length,), device=device)
    keys[5:7], keys[9] = torch.iinfo(torch.int64).max, torch.iinfo(torch.int64).min
    matrices = whole(device, 8, 8, dtype=BF16), whole(device, 1, 8, 8, dtype=BF16)
    assert_matches_eager(f, keys, *matrices, ends_on(device, 8), strict=True)


def test_gradients_through_a_permutation_are_gathers(device):
    def f(x, keys):
        order = keys.argsort()
        inverse = torch.empty_like(order)
        inverse[order] = torch.arange(len(order), device=device)
        rows = x[order // 3] * keys[:, None]
        return rows[inverse] * 2 + rows[order.argsort()][order]

    def gradient(function):
        y = function(x, keys)
        return torch.autograd.grad(y, x, weights)[0]

    x, keys = whole(device, 5, 4).requires_grad_(), torch.randperm(15, device=device)
    weights = whole(device, 15, 4)
    assert torch.equal(gradient(compiled(f, strict=True)), gradient(f))
    # A GPU leaves a scatter that adds to PyTorch.
    step = lambda x, keys: torch.autograd.grad(f(x, keys), x, weights)  # noqa: E731
    assert not left_to_host(report_of(step, x, keys, target="cuda:sm_90a"))


def test_histograms_count_as_eager_does(device):
    def f(x):
        return torch.histc(x, 60, 0, 59), torch.histc(x, 7, -3, 18)

    x = torch.arange(-10, 140, device=device) / 2
    assert_matches_eager(f, x, strict=True)
    if device == "cuda":
        assert_matches_eager(f, x.int(), strict=True)


def test_the_library_can_be_asked_for(device):
    x, weights = whole(device, 16, 16, dtype=BF16), whole(device, 2, 8, 16, dtype=BF16)
    report = report_of(grouped, x, weights, ends_on(device, 3, 16), choices="library")
    assert left_to_host(report) == {"aten._grouped_mm"}


@pytest.mark.parametrize(("own_time", "is_left"), [(11.0, False), (13.0, True)])
def test_pytorchs_kernel_is_taken_where_it_is_clearly_faster(
    device, monkeypatch, own_time, is_left
):
    def rank_choices(name, signature, device, prepare, **_):
        own, eagers = prepare()
        own.check()
        return [Timing(eagers.name, 10.0, ""), Timing(own.name, own_time, "")]

    monkeypatch.setattr(grouped_products, "rank_choices", rank_choices)
    monkeypatch.setattr(grouped_products, "_FEWEST_ELEMENTS_TIMED", 0)
    x, weights = whole(device, 16, 16, dtype=BF16), whole(device, 2, 8, 16, dtype=BF16)
    report = report_of(grouped, x, weights, ends_on(device, 3, 16), tune="fast")
    assert bool(left_to_host(report)) == is_left


def test_a_package_runs_any_number_of_rows(device, tmp_path):
    class Layer(torch.nn.Module):
        def forward(self, x, weights, ends):
            return grouped(x, weights, ends).relu()

    def operands(rows):
        matrices = whole(device, rows, 16, dtype=BF16), whole(device, 3, 8, 16, dtype=BF16)
        return *matrices, ends_on(device, 1, 1, rows)

    path, rows = tmp_path / "layer.rbt", torch.export.Dim("rows", min=2, max=300)
    rabbet.export(Layer(), operands(40), path, ({0: rows}, None, None), options=UNTUNED)
    run = rabbet.load(path)
    for given in map(operands, (2, 40, 300)):
        assert torch.equal(run(*given), Layer()(*given))
