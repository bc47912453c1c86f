"""One trace of a model, translated into a graph of a package."""

from typing import Any

import sympy
import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from rabbet._native import Error, Exporter, Options
from rabbet.attention import read_repeated_heads_once
from rabbet.boundary import cut_at_boundary, has_boundary_views
from rabbet.complex_pairs import has_complex_values, rewrite_as_pairs
from rabbet.device import device_of
from rabbet.exporting.aten_graph import aten_graph_of
from rabbet.exporting.conditions import TraceSymbols, as_linear
from rabbet.exporting.formulas import at_most
from rabbet.exporting.interface import Example, Interface, traced_inputs
from rabbet.exporting.weights import Weights
from rabbet.host_call import name_of
from rabbet.options import options_on
from rabbet.origins import origin_of
from rabbet.translate import Translation, reason_for_program_order

aten = torch.ops.aten
Tensor = torch.Tensor

# An argument of the ATen graph: its name if it has one, and its value unless it is an input.
_Argument = tuple[str | None, Tensor | None]


def _arguments_of(program: ExportedProgram, example: Example) -> list[_Argument]:
    leaves = iter(example.leaves().items())
    constants = program.constants | program.state_dict
    arguments: list[_Argument] = []
    for spec in program.graph_signature.input_specs:
        if spec.kind == InputKind.USER_INPUT:
            name, leaf = next(leaves)
            arguments += [(name, None)] if isinstance(leaf, Tensor) else []
        elif isinstance(value := constants.get(spec.target or ""), Tensor):
            arguments.append(
                (None if spec.kind == InputKind.CONSTANT_TENSOR else spec.target, value)
            )
        else:
            raise Error(
                f"cannot export {spec.target or spec.arg.name}: it is an object of PyTorch's"
            )
    return arguments


def _take_size_assertions(module: GraphModule) -> list[sympy.Basic]:
    """Removes the assertions about sizes, which export proves instead."""
    assertions = []
    for node in module.graph.find_nodes(op="call_function", target=aten._assert_scalar.default):
        truth = torch.fx.map_arg(node.args[0], lambda operand: operand.meta["val"])
        if not free_unbacked_symbols(truth):
            assertions.append(sympy.sympify(truth))
            module.graph.erase_node(node)
    module.graph.eliminate_dead_code()
    return assertions


def _float_of_a_size(graph: torch.fx.Graph) -> Error:
    """The error for a number that Python would have to compute in each call."""
    floats = (node for node in graph.nodes if isinstance(node.meta.get("val"), torch.SymFloat))
    users = [user for node in floats for user in node.users if isinstance(user.target, OpOverload)]
    where = f" {name_of(users[0].target)} ({origin_of(users[0])})" if users else ""
    return Error(
        f"cannot export{where}: it takes a float that Python computes from a dynamic size. Put "
        "the size in a tensor first, as torch.full((), n) does"
    )


class TracedGraph:
    def __init__(
        self,
        program: ExportedProgram,
        example: Example,
        interface: Interface,
        weights: Weights,
        parsed: Options,
    ) -> None:
        self._interface = interface
        self._weights = weights
        self._is_training = example.model.training
        self._arguments = _arguments_of(program, example)
        nodes = traced_inputs(program, example)
        self._inputs = {name: nodes[name].meta["val"] for name in interface.inputs}

        module = aten_graph_of(program.graph_module)
        self._graph = module.graph
        self.device = device_of(module.graph)
        self._assertions = _take_size_assertions(module)
        self._view_constants(module, example.leaves())
        self._pass_symbols(module.graph)
        read_repeated_heads_once(module.graph)
        options = options_on(self.device, parsed)
        options.strict = True  # an error follows, so there is nothing to warn of
        self._translation = Translation(module, self.device, options)

    def _view_constants(self, module: GraphModule, leaves: dict[str, Any]) -> None:
        """Complex weights become pairs, and each view of a weight as another dtype a weight."""
        graph = module.graph
        if not (has_complex_values(graph) or has_boundary_views(graph)):
            return
        if reason_for_program_order(list(graph.nodes)) is not None:
            return
        rewrite_as_pairs(graph, self.device)
        boundary = cut_at_boundary(module)
        values = [leaves[name or ""].to("meta") if x is None else x for name, x in self._arguments]
        views = [] if boundary.before is None else boundary.before(*values)
        if boundary.after is not None or any(view.is_meta for view in views):
            raise Error(
                "cannot export a view of an input as another dtype, or at an offset in its "
                "storage: it would need PyTorch"
            )
        self._arguments += [(None, view) for view in views]

    def _pass_symbols(self, graph: torch.fx.Graph) -> None:
        """Makes `n` an argument where an extent is `a * n + b`, since no other may tell it."""
        first_step = next(node for node in graph.nodes if node.op != "placeholder")
        for tensor in self._inputs.values():
            for extent in tensor.shape:
                if isinstance(extent, torch.SymInt) and (linear := as_linear(extent.node.expr)):
                    with graph.inserting_before(first_step):
                        argument = graph.placeholder(f"size_{len(self._arguments)}")
                    argument.meta["val"] = (extent - linear.offset) // linear.scale
                    self._arguments.append((None, None))

    def _name_of_input(self, slot: int) -> str:
        name, value = (
            self._arguments[slot]
            if slot < len(self._arguments)
            else (None, self._translation.frame.constant_at(slot))
        )
        if isinstance(value, Tensor):
            return self._weights.add(value, name)
        if name is None:
            raise _float_of_a_size(self._graph)
        return name

    def add_to(self, exporter: Exporter) -> None:
        frame = self._translation.frame
        for slot in (*frame.updated_slots, *(slot for slot, _ in frame.late_copies)):
            hint = "Call model.eval() first, or return" if self._is_training else "Return"
            raise Error(
                f"cannot export: the model writes to '{self._arguments[slot][0]}', and a "
                f"package changes no input or weight. {hint} the new value instead"
            )
        symbols = TraceSymbols(self._inputs, self._interface)
        variables = [symbols.formula(expression) for expression in frame.size_expressions]
        conditions = [*symbols.conditions(), *map(symbols.formula, self._assertions)]
        for number, dtype in frame.element_sizes:
            conditions.append(at_most(torch.iinfo(dtype).min, variables[number]))
            conditions.append(at_most(variables[number], torch.iinfo(dtype).max))
        names = [self._name_of_input(slot) for slot in frame.input_slots]
        exporter.add(self._translation.graph, names, variables, conditions)
        assert frame.output_slots == frame.result_slots
