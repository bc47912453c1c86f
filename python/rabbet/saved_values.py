"""What a forward graph must save, whatever PyTorch's partitioner and its memory budget prefer.

The partitioner takes it that a value can be computed again in the backward pass with the same
result. That fails for a random draw, for a read of an input that the forward pass then updates, and
for a value whose last bits decide a comparison.
"""

import operator
from collections.abc import Callable, Iterable, Iterator

import torch
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch._functorch.partitioners import NodeInfo, must_recompute
from torch.fx import Graph, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import CheckpointPolicy

aten = torch.ops.aten

# The last three find the element that their forward operation chose by comparing with its result.
_COMPARISONS = (
    aten.eq.Tensor,
    aten.ne.Tensor,
    aten.lt.Tensor,
    aten.le.Tensor,
    aten.gt.Tensor,
    aten.ge.Tensor,
    aten._cdist_backward.default,
    aten._pdist_backward.default,
    aten._segment_reduce_backward.default,
)
# These jump at a fixed number, which is just where a value divided by its own maximum may lie.
_THRESHOLDS = (
    aten.eq,
    aten.ne,
    aten.lt,
    aten.le,
    aten.gt,
    aten.ge,
    aten.sgn,
    aten.sign,
    aten.signbit,
    aten.floor,
    aten.ceil,
    aten.trunc,
    aten.heaviside,
    aten.logical_not,
    aten.threshold,
    aten.hardshrink,
    aten.threshold_backward,
    aten.hardtanh_backward,
    aten.leaky_relu_backward,
    aten._prelu_kernel_backward,
    aten.elu_backward,
    aten.hardshrink_backward,
    aten.softshrink_backward,
)
# Their results equal none of their operands' elements, so saving one puts nothing at a threshold.
_BLENDS = (
    aten.mm,
    aten.addmm,
    aten.bmm,
    aten.baddbmm,
    aten.convolution,
    aten.mean,
    aten.var,
    aten.var_mean,
    aten.native_layer_norm,
    aten.native_group_norm,
    aten.native_batch_norm,
    aten._native_batch_norm_legit_functional,
)


def _is_one_of(node: Node, operations: tuple[object, ...]) -> bool:
    return getattr(node.target, "overloadpacket", None) in operations


def _reach(starts: Iterable[Node], passes: Callable[[Node], bool]) -> set[Node]:
    """The starts and their ancestors. Only the operands of nodes that pass are followed."""
    found = set(starts)
    pending = list(found)
    while pending:
        if passes(node := pending.pop()):
            operands = set(node.all_input_nodes) - found
            found |= operands
            pending += operands
    return found


def _is_float(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _storage(node: Node) -> StorageWeakRef | None:
    value = node.meta.get("val")
    if isinstance(value, list | tuple) and value:  # such as the pieces of a split
        value = value[0]
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        return StorageWeakRef(value.untyped_storage())
    return None


def _tensors_of(node: Node) -> list[Node]:
    """The nodes to save for this one, which may have several results."""
    if isinstance(node.meta.get("val"), list | tuple):
        return [user for user in node.users if user.target is operator.getitem]
    return [node]


class Cut:
    """The saved values of a joint graph, and the nodes that its backward pass runs given those."""

    def __init__(self, graph: Graph, info: NodeInfo, saved: list[Node]) -> None:
        self.saved = dict.fromkeys(saved)
        self._graph = graph
        self._info = info
        self._position = {node: i for i, node in enumerate(graph.nodes)}

    def backward_nodes(self) -> list[Node]:
        roots = (node for node in self._info.required_bw_nodes if node.op != "output")
        nodes = _reach(roots, lambda node: node not in self.saved) - self.saved.keys()
        return [node for node in self._graph.nodes if node in nodes and node.op == "call_function"]

    def _is_forward(self, node: Node) -> bool:
        """The forward pass also makes values that only the backward pass reads."""
        is_traced_forward = node.meta.get("partitioner_tag") == "is_forward"
        is_unclaimed = self._info.is_unclaimed(node)
        return self._info.is_required_fw(node) or (is_traced_forward and is_unclaimed)

    def _is_recomputed(self, node: Node) -> bool:
        return node.op == "call_function" and self._is_forward(node) and node not in self.saved

    def must_save(self, node: Node) -> list[Node]:
        """What has to be saved as well for this node of the backward pass to be right."""
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if is_random and self._is_recomputed(node) and not must_recompute(node):
            return _tensors_of(node)  # only a checkpoint draws again from the same seed
        is_comparison = node.target in _COMPARISONS
        can_jump = is_comparison or _is_one_of(node, _THRESHOLDS)
        if can_jump and self._compares_with_own_result(node, () if is_comparison else _BLENDS):
            return [node] if self._is_recomputed(node) else self._forward_sources(node)
        return []

    def _compares_with_own_result(self, comparison: Node, harmless: tuple[object, ...]) -> bool:
        """Whether it meets a recomputed value and a saved one, such as a maximum, that is made from
        it by other operations than the harmless ones."""
        operands = [x for x in comparison.all_input_nodes if x not in self._info.required_bw_nodes]
        reached = _reach(filter(_is_float, operands), lambda node: node not in self.saved)
        recomputed = {node for node in reached if self._is_recomputed(node) and _is_float(node)}
        if not recomputed:
            return False
        first = min(self._position[node] for node in recomputed)
        saved = (node for node in reached if node in self.saved and _is_float(node))
        ancestors = _reach(
            saved, lambda x: self._position.get(x, first) > first and not _is_one_of(x, harmless)
        )
        return not recomputed.isdisjoint(ancestors)

    def _forward_sources(self, comparison: Node) -> list[Node]:
        """The recomputed values from which the backward pass makes the comparison's operands."""
        operands = [x for x in comparison.all_input_nodes if x not in self._info.required_bw_nodes]
        reached = _reach(operands, lambda node: not self._is_forward(node))
        sources = (node for node in reached if self._is_recomputed(node) and _is_float(node))
        return sorted(sources, key=self._position.__getitem__)

    def updated_inputs(self) -> Iterator[Node]:
        """Those that the forward graph writes to, or whose new value it returns to be copied in."""
        for copy in self._graph.find_nodes(op="call_function", target=aten.copy_.default):
            if copy not in self._info.required_bw_nodes:
                yield copy.args[0]
        outputs = self._graph.output_node().meta.get("desc", ())
        updated = [x.mutated_input for x in outputs if isinstance(x, InputMutationAOTOutput)]
        yield from (node for node in self._info.inputs if node.meta.get("desc") in updated)

    def keep_old_values(self) -> None:
        """Keeps the backward pass from reading the memory of an input that has been updated."""
        stale = {_storage(node) for node in self.updated_inputs()} - {None}
        if not stale:
            return
        self.saved = {
            x: None for x in self.saved if x.op == "placeholder" or _storage(x) not in stale
        }
        for node in self.backward_nodes():
            # A view reads nothing. The backward pass's own reads of an updated input are refused
            # while it is traced, as they are in eager.
            reads = _storage(node) not in stale and stale & set(map(_storage, node.all_input_nodes))
            if reads and self._is_recomputed(node):
                self.saved.update(dict.fromkeys(_tensors_of(node)))


def recompute(node: Node) -> None:
    """Tells the partitioner not to save the node's value, unless a checkpoint says otherwise."""
    node.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
    node.meta.setdefault("ac_graph_id", 0)


def with_required_values(graph: Graph, info: NodeInfo, saved: list[Node]) -> list[Node]:
    """`saved` and what else must be."""
    cut = Cut(graph, info, saved)
    cut.keep_old_values()
    while required := [x for node in cut.backward_nodes() for x in cut.must_save(node)]:
        if cut.saved.keys() >= set(required):
            break
        cut.saved.update(dict.fromkeys(required))
    return list(cut.saved)
