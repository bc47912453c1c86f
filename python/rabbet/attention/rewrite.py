"""Picks a form for each attention by measuring, and puts it in the graph."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node

from rabbet import agreement, scratch
from rabbet._native import Options
from rabbet.attention.forms import BACKEND_OF, Form, Heads
from rabbet.attention.operands import (
    Attention,
    FixedValues,
    before_repeat,
    output_nodes,
    read_attention,
    traced,
    without_copies,
    without_fixed_mask,
)
from rabbet.attention.own_kernel import attention_alone
from rabbet.host_choices import HostChoice, Timing, can_run_now, rank_choices
from rabbet.lowering.attention import OWN_ATTENTION

aten = torch.ops.aten
Tensor = torch.Tensor

_Run = Callable[[list[Any]], Sequence[Any]]
Compile = Callable[[torch.fx.GraphModule], _Run]

_OWN = "rabbet"  # among the names of the forms


@dataclasses.dataclass(frozen=True)
class Decision:
    form: Form
    shape: tuple[int, ...]  # of its result
    strides: tuple[int, ...]
    account: str  # for the report


def _layout(tensor: Tensor | None) -> object:
    return None if tensor is None else (tensor.dtype, tuple(tensor.shape), tensor.stride())


class FormTuner:
    """Picks among the forms of one attention, which are host choices on scratch operands.

    The scratch keys and values have their heads unrepeated, so the time of a form that needs them
    repeated includes that copy.
    """

    def __init__(self, operands: Sequence[Tensor | None], attention: Attention) -> None:
        self._layouts = [_layout(operand) for operand in operands]
        self._attention = attention
        self._device = traced(attention.query).device
        generator = torch.Generator(self._device).manual_seed(0)
        self._data: list[Any] = [
            None if operand is None else scratch.random_like(operand, generator)
            for operand in operands
        ]
        self._group = self._data[0].size(1) // self._data[1].size(1)

    def _operands_for(self, form: Form) -> list[Any]:
        q, k, v, mask = self._data
        if form.heads == "repeated" and self._group > 1:
            k, v = (x.repeat_interleave(self._group, 1) for x in (k, v))
        return [q, k, v, mask]

    def _run(self, form: Form) -> Tensor:
        return form(*self._operands_for(form))

    def _forms(self, backends: Sequence[str], can_repeat: bool) -> dict[str, Form]:
        heads: list[Heads] = ["grouped", "folded"] if self._group > 1 else []
        heads += ["repeated"] if can_repeat else []
        forms = [
            Form(backend, kind, self._attention.is_causal, self._attention.scale)
            for backend, kind in itertools.product(backends, heads)
        ]
        return {str(f): f for f in forms if f.is_possible(*self._operands_for(f))}

    def _host_choices(self, runs: dict[str, Callable[[], Tensor]]) -> list[HostChoice]:
        # A few heads of one sample show a wrong form, and keep the float reference small.
        def sample(x: Tensor | None, heads: int) -> Tensor | None:
            return None if x is None else scratch.widened(x[:1, :heads] if x.dim() == 4 else x)

        heads = 2 * self._group
        q, k, v, mask = map(sample, self._data, (heads, 2, 2, heads))
        assert q is not None and k is not None and v is not None
        if self._attention.is_causal:
            future = q.new_full((q.size(2), k.size(2)), -torch.inf).triu(1)
            mask = future if mask is None else mask + future
        exact = F.scaled_dot_product_attention(
            q, k, v, mask, scale=self._attention.scale, enable_gqa=True
        )

        def check(run: Callable[[], Tensor]) -> None:
            got = run().reshape(*self._data[0].shape[:3], -1)[:1, :heads]
            agreement.check_values(got, exact.to(got.dtype), exact)

        return [HostChoice(name, functools.partial(check, run), run) for name, run in runs.items()]

    def _run_own(self, own: _Run) -> Tensor:
        result: Tensor = own(self._data[:3])[0]
        return result

    def decide(
        self, backends: Sequence[str], can_repeat: bool, measure: bool, own: _Run | None
    ) -> Decision | None:
        """The fastest form, or without timings the first. None keeps the node as it is."""
        forms = self._forms(backends, can_repeat)
        runs: dict[str, Callable[[], Tensor]] = {}
        if own is not None:
            runs[_OWN] = functools.partial(self._run_own, own)
        runs |= {name: functools.partial(self._run, form) for name, form in forms.items()}
        ranked = [Timing(name, None, "") for name in runs]
        if measure and len(runs) > 1:
            signature = self._layouts, list(forms.values()), *([] if own is None else [_OWN])
            prepare = functools.partial(self._host_choices, runs)
            timings = rank_choices("attention", signature, self._device, prepare, warn=False)
            ranked = timings or ranked
        if not ranked or ranked[0].rejected or ranked[0].name == _OWN:
            return None
        form = forms[ranked[0].name]
        result = self._run(form)
        times = [f"{name} {time:.1f} us" for name, time, _ in ranked if time is not None]
        flag = ", causal by flag" if form.is_causal else ""
        account = f"attention is PyTorch's{flag}: {', '.join(times) or form}"
        return Decision(form, tuple(result.shape), result.stride(), account)


class Rewriter:
    """Replaces attention nodes with their chosen forms. Equal attentions are decided once."""

    def __init__(
        self, graph: torch.fx.Graph, options: Options, keep_backend: bool, compile_own: Compile
    ) -> None:
        self._compile_own = compile_own
        self._graph = graph
        self._fixed = FixedValues(graph)
        self._measure = options.measures
        self._must_keep_own = not options.measures or options.strict or options.prefers_templates
        self._keep_backend = keep_backend
        self._decisions: dict[str, Decision | None] = {}

    def _add(self, near: Node, target: Any, *args: Any, value: Tensor) -> Node:
        with self._graph.inserting_before(near):
            node = self._graph.call_function(target, args)
        node.meta.update(val=value, stack_trace=near.meta.get("stack_trace"))
        return node

    def _fewest_heads(self, node: Node, attention: Attention) -> tuple[Node, Node]:
        """The key and the value as they were before the model repeated their heads, if it did."""
        key, value = before_repeat(attention.key), before_repeat(attention.value)
        if key is None or value is None or traced(key).size(1) != traced(value).size(1):
            return attention.key, attention.value
        key, value = (
            self._add(node, aten.select.int, x, 2, 0, value=traced(x).select(2, 0))
            for x in (key, value)
        )
        return key, value

    def _backends(self, node: Node, attention: Attention) -> list[str]:
        others = ["cpu"] if traced(attention.query).is_cpu else ["cudnn", "flash", "efficient"]
        # Back ends disagree on a row that a mask hides altogether, and PyTorch's skip no block.
        if self._keep_backend or attention.mask is not None:
            others = []
        if node.target is OWN_ATTENTION:
            return [] if self._must_keep_own else others
        return list(dict.fromkeys([BACKEND_OF[node.target], *others]))

    def _decide(self, node: Node, attention: Attention, key: Node, value: Node) -> Decision | None:
        backends = self._backends(node, attention)
        if not backends:
            return None
        is_own = node.target is OWN_ATTENTION
        can_repeat = traced(attention.key).size(1) == traced(attention.query).size(1)
        nodes = attention.query, key, value, attention.mask
        operands = [None if x is None else traced(x) for x in nodes]
        question = repr(
            (
                list(map(_layout, operands)),
                attention.is_causal,
                attention.scale,
                backends,
                can_repeat,
                is_own,
            )
        )
        if question not in self._decisions:
            alone = (
                attention_alone(node, [traced(x) for x in (attention.query, key, value)])
                if is_own
                else None
            )
            own = None if alone is None else self._compile_own(alone)
            self._decisions[question] = FormTuner(operands, attention).decide(
                backends, can_repeat, self._measure, own
            )
        return self._decisions[question]

    def rewrite(self, node: Node, original: Attention) -> None:
        original = without_copies(original, node)
        key, value = self._fewest_heads(node, original)
        with unset_fake_temporarily(), scratch.isolated(traced(key).device):
            attention = without_fixed_mask(original, self._fixed)
            if node.target is OWN_ATTENTION:
                node.update_arg(3, attention.mask)
                node.update_arg(4, attention.is_causal)
            decision = self._decide(node, attention, key, value)
        if decision is None:
            return
        if decision.form.heads == "repeated":
            key, value = attention.key, attention.value
        outputs = output_nodes(node)
        eager = traced(node) if node.target is OWN_ATTENTION else node.meta["val"][0]
        layout = eager.new_empty_strided(decision.shape, decision.strides)
        operands = attention.query, key, value, attention.mask
        call = self._add(node, decision.form, *operands, value=layout)
        call.meta["host_reason"] = decision.account
        # No clone makes a copy, unless the result is returned and eager's strides are other ones.
        result = call
        if decision.shape != eager.shape:
            dense = self._add(node, aten.clone.default, call, value=eager.new_empty(decision.shape))
            shaped = traced(dense).view(eager.shape)
            result = self._add(node, aten.view.default, dense, list(eager.shape), value=shaped)
        result = self._add(node, aten.clone.default, result, value=eager)
        for output in outputs:
            output.replace_all_uses_with(result)
        for replaced in dict.fromkeys([*outputs, node]):
            self._graph.erase_node(replaced)


def tune_attention(
    module: torch.fx.GraphModule, options: Options, keep_backend: bool, compile_own: Compile
) -> None:
    """Rewrites each attention of an inference graph.

    A training graph must keep its back ends, since each has its own backward and log-sum-exp.
    """
    found = [(node, read_attention(node)) for node in module.graph.nodes]
    attentions = [(node, attention) for node, attention in found if attention is not None]
    if not attentions or not can_run_now(traced(attentions[0][1].query).device):
        return
    rewriter = Rewriter(module.graph, options, keep_backend, compile_own)
    for node, _ in attentions:
        # Its operands may be the results of attentions that have been replaced since.
        if (attention := read_attention(node)) is not None:
            rewriter.rewrite(node, attention)
    module.graph.eliminate_dead_code()
