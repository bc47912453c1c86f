"""Picks a form for each attention by measuring, and puts it in the graph."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node

from rabbet import agreement, scratch
from rabbet.attention.forms import BACKEND_OF, Form, Heads
from rabbet.attention.operands import (
    Attention,
    FixedValues,
    before_repeat,
    read_attention,
    traced,
    without_copies,
    without_fixed_mask,
)
from rabbet.host_choices import HostChoice, Timing, has_timer, rank_choices

aten = torch.ops.aten
Tensor = torch.Tensor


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

    def _host_choices(self, forms: dict[str, Form]) -> list[HostChoice]:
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

        def check(form: Form) -> None:
            got = self._run(form).reshape(*self._data[0].shape[:3], -1)[:1, :heads]
            agreement.check_values(got, exact.to(got.dtype), exact)

        return [
            HostChoice(name, functools.partial(check, form), functools.partial(self._run, form))
            for name, form in forms.items()
        ]

    def decide(self, backends: Sequence[str], can_repeat: bool, measure: bool) -> Decision | None:
        """The fastest form, or without timings the first. None keeps PyTorch's own call."""
        forms = self._forms(backends, can_repeat)
        ranked = [Timing(name, None, "") for name in forms]
        if measure and len(forms) > 1:
            signature = self._layouts, list(forms.values())
            prepare = functools.partial(self._host_choices, forms)
            timings = rank_choices("attention", signature, self._device, prepare, warn=False)
            ranked = timings or ranked
        if not ranked or ranked[0].rejected:
            return None
        form = forms[ranked[0].name]
        result = self._run(form)
        times = [f"{name} {time:.1f} us" for name, time, _ in ranked if time is not None]
        flag = ", causal by flag" if form.is_causal else ""
        account = f"attention is PyTorch's{flag}: {', '.join(times) or form}"
        return Decision(form, tuple(result.shape), result.stride(), account)


class Rewriter:
    """Replaces attention nodes with their chosen forms. Equal attentions are decided once."""

    def __init__(self, graph: torch.fx.Graph, measure: bool, keep_backend: bool) -> None:
        self._graph = graph
        self._fixed = FixedValues(graph)
        self._measure = measure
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

    def _decide(self, node: Node, attention: Attention, key: Node, value: Node) -> Decision | None:
        own = BACKEND_OF[node.target]
        # Back ends disagree on a row that a mask hides altogether.
        must_stay = own == "cpu" or self._keep_backend or attention.mask is not None
        others = [] if must_stay else ["cudnn", "flash", "efficient"]
        backends = list(dict.fromkeys([own, *others]))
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
            )
        )
        if question not in self._decisions:
            self._decisions[question] = FormTuner(operands, attention).decide(
                backends, can_repeat, self._measure
            )
        return self._decisions[question]

    def rewrite(self, node: Node, original: Attention) -> None:
        original = without_copies(original, node)
        key, value = self._fewest_heads(node, original)
        with unset_fake_temporarily(), scratch.isolated(traced(key).device):
            attention = without_fixed_mask(original, self._fixed)
            decision = self._decide(node, attention, key, value)
        if decision is None:
            return
        if decision.form.heads == "repeated":
            key, value = attention.key, attention.value
        eager = node.meta["val"][0]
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
        for user in list(node.users):
            user.replace_all_uses_with(result)
            self._graph.erase_node(user)
        self._graph.erase_node(node)


def _can_run_now(device: torch.device) -> bool:
    """Rewriting evaluates masks and runs a form, which a stream's capture must not record."""
    is_capturing = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
    return has_timer(device) and not is_capturing


def tune_attention(module: torch.fx.GraphModule, measure: bool, keep_backend: bool) -> None:
    """Rewrites each attention of an inference graph.

    A training graph must keep its back ends, since each has its own backward and log-sum-exp.
    """
    found = [(node, read_attention(node)) for node in module.graph.nodes]
    attentions = [(node, attention) for node, attention in found if attention is not None]
    if not attentions or not _can_run_now(traced(attentions[0][1].query).device):
        return
    rewriter = Rewriter(module.graph, measure, keep_backend)
    for node, attention in attentions:
        rewriter.rewrite(node, attention)
    module.graph.eliminate_dead_code()
