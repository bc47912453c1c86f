"""Translates one of AOTAutograd's graphs into a Rabbet graph and the layout of its frame.

Each FX node is *bound* to an `Expr` (a value of the graph), a `Held` (a slot of the frame), a
number, a constant, or a sequence of these.
"""

import operator
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves, tree_map_only

from rabbet import host_call
from rabbet._native import CallSpec, DType, Error, Graph, Options, TensorSpec
from rabbet.attention import rounded_for_returned_weights
from rabbet.device import Device
from rabbet.frame import FrameLayout, Held
from rabbet.fresh_results import fresh_result_under
from rabbet.host_call import HostCall, Operand, Path, name_of, readers
from rabbet.inlining import module_of
from rabbet.lowering import Declined, Expr, Operation, is_view, lower, may_lower, root_of
from rabbet.options import is_for_gpu
from rabbet.origins import origin_of
from rabbet.ownership import donated_positions
from rabbet.repairs import call_of
from rabbet.sizes import Symbolic, Symbols
from rabbet.tensors import Tensors

aten = torch.ops.aten

_SIZE_QUERIES = (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default)
# A write to one of their pieces does not count, for autograd, as a write to the others.
_UNSAFE_SPLITS = (aten.unsafe_split.Tensor, aten.unsafe_split_with_sizes.default)


def _traced(node: Node) -> Any:
    """The fake tensors or symbolic numbers that tracing gave for the node."""
    return node.meta.get("val")


def _operand(node: Node, position: int = 0) -> Node:
    operand = node.args[position]
    assert isinstance(operand, Node)
    return operand


def _is_update(node: Node) -> bool:
    return node.target is aten.copy_.default and _operand(node).op == "placeholder"


def _view_chain(node: Node) -> Iterator[Node]:
    """The node and all that it is a view of, whoever takes those views."""
    yield node
    while is_view(node) or getattr(node.target, "is_view", False):
        node = _operand(node)
        yield node


def _unaligned_views(nodes: list[Node]) -> set[Node]:
    """Nodes that may be only a name for unaligned memory, such as a clone, which eager aligns."""
    found: set[Node] = set()
    for node in nodes:
        if may_lower(node.target) and len(node.all_input_nodes) == 1:
            (operand,) = node.all_input_nodes
            if operand in found or _is_unaligned(_traced(operand)):
                found.add(node)
    return found


def _is_unaligned(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return False
    offset = value.storage_offset()
    return not isinstance(offset, int) or offset * value.element_size() % 16 != 0


def reason_for_program_order(nodes: list[Node]) -> str | None:
    """Why PyTorch must run the whole graph: it cannot say what a node does to the values around."""
    for node in nodes:
        if host_call.writes_to_operands(node.target) and not _is_update(node):
            return f"{name_of(node.target)} writes in place in this graph"
        if host_call.is_stream_operation(node.target) or name_of(node.target) == "control_deps":
            return f"{name_of(node.target)} orders the work of this graph"
    return None


class Translation:
    def __init__(
        self, module: torch.fx.GraphModule, device: torch.device, options: Options
    ) -> None:
        self._module = module
        self._for_gpu = is_for_gpu(options)
        self._is_strict = options.strict
        self._allocates_late = options.own_allocation_bytes > 0
        self._for_sycl = options.target.startswith("sycl")
        nodes = list(module.graph.nodes)
        arguments = module.graph.find_nodes(op="placeholder")
        self._symbols = Symbols([_traced(node) for node in arguments])
        self.graph = Graph()
        self.frame = FrameLayout(len(arguments), self._symbols)
        self.host_reasons: list[str] = []  # one for each host call
        self._tensors = Tensors(self.graph, self._symbols, device)

        self._bound: dict[Node, Any] = {}
        self._inputs: dict[Held, Expr] = {}
        self._outputs: dict[Node, Held] = {}
        self._resident: set[Node] = set()  # these have eager's layout over memory of their own
        self._aliased: set[Node] = set()  # roots whose memory a host call may still refer to
        self._read_by_calls: list[Held] = []  # arguments that the plan does not hand over
        self._last_reader: dict[Held, HostCall] = {}
        self._decompositions: dict[Hashable, Any] = {}

        # A backward graph has the last references to what the forward graph saved.
        self._owns_arguments = any(node.name.startswith("tangents_") for node in arguments)
        self._in_program_order = reason_for_program_order(nodes)
        self._updates = dict.fromkeys([] if self._in_program_order else filter(_is_update, nodes))
        self._unaligned = _unaligned_views(nodes)
        # A trained graph also returns what it saves.
        is_trained = module.meta.get("is_trained")
        self._rounded = set() if is_trained else rounded_for_returned_weights(module.graph)
        self._updated = {_operand(node) for node in self._updates}
        results = nodes[-1]
        self._returned_roots = {root_of(node) for node in results.all_input_nodes}
        self._returned = {view for node in results.all_input_nodes for view in _view_chain(node)}

        for slot, node in enumerate(arguments):
            self._bind_argument(node, slot)
        for node in nodes:
            if node.op not in ("placeholder", "output"):
                self._bind(node)
        for node in self._updates:
            self._update(node)
        self._finish(results)

    def _set_origin(self, node: Node) -> None:
        self.graph.set_origin(name_of(node.target), origin_of(node))

    def _is_known_number(self, value: object) -> bool:
        return isinstance(value, Symbolic) and self._symbols.determine([value])

    def _bind_argument(self, node: Node, slot: int) -> None:
        value = _traced(node)
        known = self._is_known_number(value) or type(value) is int
        self._bound[node] = value if known else Held(slot, from_start=True)
        self._resident.add(node)

    def _bind(self, node: Node) -> None:
        value = _traced(node)
        if node.op == "get_attr":
            constant = operator.attrgetter(str(node.target))(self._module)
            if isinstance(constant, torch.Tensor):
                node.meta.setdefault("val", constant)
            self._bound[node] = self.frame.constant(constant)
            self._resident.add(node)
        elif self._is_known_number(value) or (type(value) is int and node.target in _SIZE_QUERIES):
            self._bound[node] = value
        elif node in self._updates:
            self._bound[node] = self._bound[_operand(node, 1)]
        elif node.target is not aten._assert_tensor_metadata.default:  # tracing has checked it
            self._set_origin(node)
            try:
                self._bound[node] = self._lower(node)
            except (Declined, Error) as reason:
                self._warn_of_uncompiled_body(node, str(reason))
                self._call(node, str(reason))
            if node in self._returned_roots and not self._tensors.on_host(value):
                self._make_resident(node)

    def _warn_of_uncompiled_body(self, node: Node, reason: str) -> None:
        has_body = any(module_of(operand) is not None for operand in node.all_input_nodes)
        if has_body and may_lower(node.target) and not self._is_strict:
            Device.warn(f"the body of {name_of(node.target)} runs uncompiled: {reason}")

    # Values of the graph.

    def _lower(self, node: Node) -> Any:
        if node.target is operator.getitem:
            results, index = self._bound[_operand(node)], node.args[1]
            if isinstance(results, list | tuple) and isinstance(index, int):
                if _operand(node) in self._resident:
                    self._resident.add(node)
                return results[index]
        if self._in_program_order is not None:
            raise Declined(self._in_program_order)
        result = lower(
            Operation(
                self.graph,
                self._tensors,
                node,
                self._for_gpu,
                self._for_sycl,
                self._memory_under,
                self._argument,
                self._number,
                self._decompositions,
            )
        )
        if node in self._rounded and isinstance(result, Expr):
            return result.cast(result.dtype)
        return result

    def _number(self, number: Symbolic) -> Any:
        if isinstance(number, torch.SymBool) or not self._symbols.determine([number]):
            raise Declined("an argument depends on data, or is neither a tensor nor a size")
        if isinstance(number, torch.SymInt):
            return self._tensors.size(number)
        spec = TensorSpec(DType.f64, [], [], self._for_gpu)
        return self._input(self.frame.number_tensor(number), spec)

    def _argument(self, node: Node) -> Any:
        """The node as an argument of a lowering."""
        bound, value = self._bound[node], _traced(node)
        if isinstance(bound, Symbolic):
            return self._number(bound)
        if isinstance(bound, Expr | int):
            return bound
        if (body := module_of(node)) is not None:
            return body
        if not isinstance(value, torch.Tensor):
            raise Declined("an argument depends on data, or is neither a tensor nor a size")
        if obstacle := self._tensors.obstacle(value):
            raise Declined(f"an operand is {obstacle}")
        if not bound.from_start:
            raise Declined("an operand is a result that PyTorch holds")
        return self._input(bound, self._tensors.spec(value, self._tensors.strides(value)))

    def _input(self, held: Held, spec: TensorSpec) -> Expr:
        if held not in self._inputs:
            self._inputs[held] = Expr(self.graph, self.graph.input(f"input{held.slot}", spec))
            self.frame.input_slots.append(held.slot)
        return self._inputs[held]

    def _make_resident(self, node: Node) -> None:
        """Stores the node's root with eager's strides, and takes its views anew from there."""
        views: list[Node] = []
        while is_view(node) and not self._has_own_memory(node):
            views.append(node)
            node = _operand(node)
        if isinstance(bound := self._bound[node], Expr) and not self._has_own_memory(node):
            if fresh_result_under(node) not in self._resident:
                strides = self._tensors.writable_strides(_traced(node))
                self._bound[node] = bound.new(self.graph.store(bound.value, strides))
            self._resident.add(node)
        for view in reversed(views):
            self._bound[view] = self._lower(view)
            self._resident.add(view)

    def _has_own_memory(self, node: Node) -> bool:
        return node in self._resident or isinstance(self._bound[node], Held)

    def _memory_under(self, view: Node) -> tuple[Expr, Node]:
        root = root_of(view)
        self._make_resident(root)
        return self._argument(root), root

    # Host calls.

    def _call(self, node: Node, reason: str) -> None:
        aliases = host_call.keeps_operands(node)
        operands: list[tuple[Expr, torch.Tensor]] = []
        reads: list[Held] = []

        def place(bound: Any, value: Any) -> Any:
            if isinstance(bound, list | tuple):
                return [place(*pair) for pair in zip(bound, value, strict=True)]
            if isinstance(bound, Expr):
                operands.append((bound, value))
                return Operand(len(operands) - 1)
            if isinstance(bound, Held):
                (self._read_by_calls if bound.from_start else reads).append(bound)
            return self.frame.number(bound) if isinstance(bound, Symbolic) else bound

        bound = {x: self._call_operand(x, aliases) for x in node.all_input_nodes}
        placed = {x: place(bound[x], _traced(x)) for x in bound}
        target, kwargs = call_of(node, self._symbols)
        kwargs = tree_map_only(torch.SymInt, self.frame.number, kwargs)
        call = HostCall(target, *map_arg((node.args, kwargs), placed.__getitem__))
        call.steers = "control_flow" in node.meta
        if not (aliases or host_call.is_pytorchs_own(node.target)):
            computed = tree_leaves([placed[x] for x in placed if root_of(x).op == "call_function"])
            call.copied = [x.position for x in computed if isinstance(x, Operand)]
            call.first_call_is_typical = not host_call.may_branch_to_custom_code(node)
        specs: list[TensorSpec] = []
        results = self._place_results(node, _traced(node), (), call, specs, aliases)
        self._last_reader.update(dict.fromkeys(reads, call))

        self._set_origin(node)
        spec = CallSpec(
            name=name_of(node.target),
            id=len(self.frame.calls),
            operand_strides=[self._tensors.strides(value) for _, value in operands],
            results=specs,
            # The graph does not see what passes through the frame, so order must stand in for it.
            ordered=bool(host_call.has_effects(node.target) or reads or call.kept or not specs),
            aliases=aliases,
            reason=reason,
            control_flow=call.steers,
        )
        self.frame.calls.append(call)
        self.host_reasons.append(reason)
        values = self.graph.call(spec, [operand.value for operand, _ in operands])
        self._bound[node] = tree_map_only(
            Operand, lambda result: Expr(self.graph, values[result.position]), results
        )
        self._resident.add(node)

    def _call_operand(self, node: Node, aliases: bool) -> Any:
        value = _traced(node)
        self._leave_scalar_to_host(node)
        if aliases:
            self._make_resident(node)
            self._aliased.add(root_of(node))
        elif root_of(node) in self._unaligned:
            self._make_resident(node)
        bound = self._bound[node]
        if not (isinstance(bound, Held) and bound.from_start and self._fits(value)):
            return bound
        # The plan must see every read of memory that it may update or let go of. But an effect's
        # token has no elements, and attention saves its seed on the CPU whatever tracing says.
        shape = self._tensors.shape(value)
        if 0 in shape or (self._owns_arguments and not shape and node not in self._updated):
            return bound
        return self._argument(node) if self._updates or self._owns_arguments else bound

    def _leave_scalar_to_host(self, node: Node) -> None:
        """A GPU's kernels can work out a CPU scalar, but cannot hand it back."""
        if isinstance(self._bound[node], Expr) and self._tensors.on_host(_traced(node)):
            self._call(node, "its result is needed on the CPU")

    def _fits(self, value: object) -> bool:
        """Whether it is a tensor that the plan can hand over and take back."""
        return (
            isinstance(value, torch.Tensor)
            and not self._tensors.on_host(value)
            and self._tensors.obstacle(value) is None
        )

    def _place_results(
        self,
        node: Node,
        value: Any,
        path: Path,
        call: HostCall,
        specs: list[TensorSpec],
        aliases: bool,
    ) -> Any:
        """Gives the plan the results that kernels may read. The rest stay as PyTorch made them."""
        if isinstance(value, list | tuple):
            return [
                self._place_results(node, item, (*path, i), call, specs, aliases)
                for i, item in enumerate(value)
            ]
        users = list(readers(node, path))
        if not users:
            return None
        if (
            self._in_program_order is None
            and any(may_lower(user.target) or user in self._updates for user in users)
            # The plan would align it by copying, and the caller's view would then be of the copy.
            and not (node in self._returned and getattr(node.target, "is_view", False))
            and not host_call.finishes_later(node.target)
            and self._fits(value)
        ):
            strides = self._tensors.strides if aliases else self._tensors.writable_strides
            specs.append(self._tensors.spec(value, strides(value)))
            call.returned.append((path, value.dtype))
            return Operand(len(specs) - 1)
        held = self.frame.variable()
        call.kept.append((path, held.slot))
        return held

    # What the graph leaves behind.

    def _update(self, node: Node) -> None:
        destination, source = _operand(node), _operand(node, 1)
        self._set_origin(node)
        if self._fits(_traced(destination)) and destination not in self._aliased:
            try:
                old, new = self._argument(destination), self._argument(source)
            except Declined:
                pass  # PyTorch holds the source, and copies it below
            else:
                # Storing rounds. A cast would make a write of a few rows copy them all.
                new = new if new.dtype == old.dtype else new.to(old.dtype)
                self.graph.update(old.value, new.expand(old.shape).value)
                self.frame.updated_slots.append(self._bound[destination].slot)
                return
        if root_of(source).op == "placeholder":  # whose own update may come first
            with self._module.graph.inserting_before(node):
                source = self._module.graph.call_function(aten.clone.default, (source,))
            source.meta["val"] = _traced(_operand(node, 1))
            self._bind(source)
        self.frame.late_copies.append((self._bound[destination].slot, self._result(source).slot))

    def _result(self, node: object) -> Held:
        """The slot that holds the node's value when the plan has run."""
        if not isinstance(node, Node):
            return self.frame.constant(node)
        if node in self._updates:
            return self._result(_operand(node))
        self._set_origin(node)
        self._leave_scalar_to_host(node)
        self._make_resident(node)
        bound = self._bound[node]
        if isinstance(bound, Held):
            return bound
        if isinstance(bound, Symbolic):
            return self.frame.number(bound)
        if not isinstance(bound, Expr):
            return self.frame.constant(bound)
        if node not in self._outputs:
            self._outputs[node] = self.frame.variable()
            self.graph.output(bound.value)
            self.frame.output_slots.append(self._outputs[node].slot)
            if any(view.target in _UNSAFE_SPLITS for view in _view_chain(node)):
                self.frame.untracked_slots.append(self._outputs[node].slot)
        return self._outputs[node]

    def _finish(self, output: Node) -> None:
        results: Any = output.args[0]
        self.frame.result_slots = [self._result(result).slot for result in results]
        self.frame.size_expressions = self._tensors.expressions
        self.frame.element_sizes = self._tensors.element_sizes
        kept = {
            *self.frame.result_slots,
            *(slot for pair in self.frame.late_copies for slot in pair),
        }
        for held, call in self._last_reader.items():
            if held.slot not in kept:
                call.last_reads.append(held.slot)
        if self._owns_arguments:
            kept.update(self.frame.updated_slots, (held.slot for held in self._read_by_calls))
            self.frame.spent_inputs = [slot not in kept for slot in self.frame.input_slots]
            donated = donated_positions(self._module.graph) - kept
            self.frame.donated_inputs = [slot in donated for slot in self.frame.input_slots]
        elif self._allocates_late:
            self.frame.spent_inputs = [False] * len(self.frame.input_slots)
