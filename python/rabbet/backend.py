"""The `torch.compile` back end: AOTAutograd traces, and each of its graphs is translated."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.utils import flatten_graph_inputs
from torch._functorch.aot_autograd import aot_module_simplified

from rabbet._native import Error, Options, Wait
from rabbet.attention import (
    keep_attentions_whole,
    prepare_attention_gradients,
    read_repeated_heads_once,
    tune_attention,
)
from rabbet.boundary import ViewingRunner, cut_at_boundary, has_boundary_views
from rabbet.changing_floats import decompositions_for_floats
from rabbet.collectives import has_collectives, overlap_collectives
from rabbet.compiled_graph import CompiledGraph
from rabbet.complex_pairs import has_complex_values, rewrite_as_pairs
from rabbet.control_flow import compile_bodies, copy_of, has_bodies
from rabbet.convolution import prepare_convolutions
from rabbet.convolution_choice import leave_convolutions
from rabbet.device import Device, device_of
from rabbet.forward_ad import keep_tangents
from rabbet.fused_dropout import fuse_dropout
from rabbet.grouped_products import leave_grouped_products
from rabbet.inlining import graphs_in, inline_regions
from rabbet.likely_sizes import likely_sizes
from rabbet.lowering import Declined
from rabbet.options import (
    ParsedOptions,
    device_type_of,
    is_for_gpu,
    options_on,
    parse_options,
    untuned,
)
from rabbet.ownership import mark_donated
from rabbet.padded_saves import pad_saved_rows
from rabbet.permutations import gather_permuted_gradients
from rabbet.precision_guard import guard_convolution_precision, may_convolve_in_tf32
from rabbet.recorder import BoxedFunction
from rabbet.repairs import REPAIRS, WritesThroughWindows, keeping_first_sources, order_list_updates
from rabbet.replay import Replays
from rabbet.returned_saves import track_saved_results
from rabbet.runner import Runner
from rabbet.sharing import guard_sharing, sharing_of
from rabbet.streams import SegmentedGraph, uses_streams
from rabbet.tied_embeddings import shrink_tied_gradients
from rabbet.traced_arguments import TracedArguments
from rabbet.training import decompositions_for, own_allocation_bytes, partition
from rabbet.translate import Translation, reason_for_program_order
from rabbet.unused_results import compile_both, note_loss_position, watch_gradients
from rabbet.upsampling import repeat_upsampled_pixels
from rabbet.waiting import (
    bridge_missing_kernels,
    choosing_attention,
    suppress_planning_errors,
    wait_of,
)
from rabbet.warm_start import (
    SavableCall,
    TraceCache,
    fix_plain_floats,
    is_ahead_of_time,
    plan_ahead,
    unpack_loaded_artifacts,
)


def _translate_body(
    body: torch.fx.GraphModule, device: torch.device, parsed: Options, wait: Wait
) -> CompiledGraph:
    own = device_of(body.graph)
    if own != device and device_type_of(options_on(own, parsed)) != own.type:
        raise Declined(f"its tensors are on {own}, but the target is {parsed.target}")
    return translate(body, parsed, wait)


def translate(
    module: torch.fx.GraphModule, parsed: Options, wait: Wait = Wait.for_tuning
) -> CompiledGraph:
    device = device_of(module.graph)
    options = options_on(device, parsed)
    if module.meta.get("is_trained"):
        options.own_allocation_bytes = own_allocation_bytes(options)
        options.chunked_columns = module.meta.get("chunked_columns", 0)
    arguments = TracedArguments(module.graph)
    bodies, boundary = [], None
    # The caller may still run the graph as it was traced, so these rewrites work on a copy.
    if has_bodies(module.graph):
        module = copy_of(module)
        compile_body = functools.partial(_translate_body, device=device, parsed=parsed, wait=wait)
        bodies = compile_bodies(module, compile_body, parsed.strict)
    has_boundary = has_complex_values(module.graph) or has_boundary_views(module.graph)
    if has_boundary and reason_for_program_order(list(module.graph.nodes)) is None:
        module = copy_of(module)
        rewrite_as_pairs(module.graph, device)
        boundary = cut_at_boundary(module)
    if has_collectives(module.graph) and reason_for_program_order(list(module.graph.nodes)) is None:
        module = copy_of(module)
        overlap_collectives(module.graph)
    read_repeated_heads_once(module.graph)
    leave_convolutions(
        module, device, options, lambda alone: translate(alone, untuned(parsed)).runner
    )
    prepare_convolutions(module, is_for_gpu(options))
    leave_grouped_products(
        module.graph, device, options, lambda alone: translate(alone, parsed).runner
    )
    translation = Translation(module, device, options)
    translation.frame.wait = wait
    if wait is Wait.never and device.type == "cuda":
        translation.frame.likely_sizes = likely_sizes(module.graph, translation.frame)
    runner = Runner(translation.graph, options, translation.frame, device)
    viewing = runner if boundary is None else ViewingRunner(runner, boundary)
    calls, reasons = translation.frame.calls, translation.host_reasons
    return CompiledGraph(viewing, device, options, arguments, calls, reasons, bodies)


def _call_unboxed(graph: Callable[..., Any], arguments: list[Any]) -> Any:
    return graph(*arguments)


def _picks_attention(module: torch.fx.GraphModule) -> bool:
    """Whether the traced code enables attention's back ends itself, as `sdpa_kernel` does."""
    targets = (node.target for part in graphs_in(module) for node in part.graph.nodes)
    return any("sdp" in getattr(target, "__name__", "") for target in targets)


def _traced_metadata() -> Any:
    """What AOTAutograd found out about the graph in hand. It tells only under Dynamo."""
    context = torch._guards.TracingContext.try_get()
    return None if context is None else context.fw_metadata


def _let_ddp_trace_outputs() -> None:
    """Dynamo cuts a graph at DDP's buckets. It learns a piece's results by tracing it, unless it
    takes the back end for Inductor, but has AOTAutograd prepare for that other way in any case: to
    answer the first call with fake tensors, and to count the pieces."""
    if (context := torch._guards.TracingContext.try_get()) is not None:
        context.fakify_first_call = False
        context.ddp_optimizer_ctx = None


def _input_updates() -> list[bool]:
    """For each input of the graph in hand, whether the graph writes to it."""
    metadata = _traced_metadata()
    return [] if metadata is None else [info.mutates_data for info in metadata.input_info]


def _in_turn(*tables: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """One table of decompositions. For each call, the first that does not decline is used."""

    def decompose(operation: object, *args: Any, **kwargs: Any) -> Any:
        results = (table[operation](*args, **kwargs) for table in tables if operation in table)
        return next((result for result in results if result is not NotImplemented), NotImplemented)

    return {key: functools.partial(decompose, key) for table in tables for key in table}


def _trace_flattened(again: Callable[..., Any], wrapper: Any, inputs: list[Any]) -> BoxedFunction:
    """Dynamo's wrapper packs flat inputs for a graph, but is no graph itself."""
    graph = torch.fx.Graph()
    packed = wrapper.unflatten_fn([graph.placeholder(f"input_{i}") for i in range(len(inputs))])
    copies = dict(zip(wrapper.gm.graph.find_nodes(op="placeholder"), packed, strict=True))
    graph.output(graph.graph_copy(wrapper.gm.graph, copies))
    return functools.partial(_call_unboxed, again(torch.fx.GraphModule(wrapper.gm, graph), inputs))


def trace(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    compile_aten: Callable[[torch.fx.GraphModule], BoxedFunction],
    parsed: ParsedOptions,
    replay: bool = False,
    cached: bool = False,
) -> Callable[..., Any]:
    """Hands the inference graph, or the forward and backward graphs, to `compile_aten`.

    If `cached`, what that returns is pickled, and a later process may load it instead.
    """
    again = functools.partial(
        trace, compile_aten=compile_aten, parsed=parsed, replay=replay, cached=cached
    )
    if any(isinstance(x, list | tuple | dict) for x in inputs):  # from compiled autograd
        return flatten_graph_inputs(module, inputs, functools.partial(_trace_flattened, again))
    _let_ddp_trace_outputs()
    inline_regions(module)
    order_list_updates(module)
    if uses_streams(module):
        return SegmentedGraph(module, again)

    guard_convolution_precision(module)
    cache = TraceCache(module, inputs, parsed, cached)
    repeat_upsampled_pixels(module)
    if not _picks_attention(module):
        keep_attentions_whole(module, parsed)

    # PyTorch keeps the functions below, so they must not refer to `inputs`.
    is_updated = cache.is_updated
    replays = Replays() if replay else None
    first_saved = 0  # among the forward graph's results
    donated: list[int] = []  # the backward graph's arguments that the caller has never seen

    def cut(joint: torch.fx.GraphModule, *args: Any, num_fwd_outputs: int, **kwargs: Any) -> Any:
        nonlocal first_saved
        first_saved = num_fwd_outputs
        if parsed.fuses_random:
            fuse_dropout(joint)
        gather_permuted_gradients(joint)
        prepare_attention_gradients(joint.graph, parsed)
        for_gpu = is_for_gpu(options_on(device_of(joint.graph), parsed))
        passes = partition(joint, *args, for_gpu=for_gpu, num_fwd_outputs=num_fwd_outputs, **kwargs)
        if for_gpu:
            pad_saved_rows(passes[0], passes[1], first_saved)
            shrink_tied_gradients(passes[1])
        return passes

    def forward(gm: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
        is_updated[:] = _input_updates()
        if (metadata := _traced_metadata()) is not None:
            # Each backward call decides whether it writes over them, so any may retain the graph.
            donated[:] = metadata.bw_donated_idxs or []
            metadata.bw_donated_idxs = []
            track_saved_results(gm.graph, first_saved, metadata)
            note_loss_position(gm, metadata)
        gm.meta["is_trained"] = True
        function = compile_aten(gm)
        return cache.output(
            replays.forward(function, gm.graph, first_saved) if replays else function
        )

    def inference(gm: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
        is_updated[:] = _input_updates()
        if parsed.fuses_random:
            fuse_dropout(gm)
        tune_attention(
            gm,
            parsed,
            keep_backend=_picks_attention(module),
            compile_own=lambda alone: translate(alone, parsed).runner,
        )
        function = compile_aten(gm)
        return cache.output(replays.inference(function, gm.graph) if replays else function)

    def compile_backward(gm: torch.fx.GraphModule) -> BoxedFunction:
        gm.meta["is_trained"] = True
        mark_donated(gm.graph, donated)
        function = compile_aten(gm)
        function = replays.backward(function, gm.graph) if replays else function
        return keep_tangents(function, functools.partial(_call_unboxed, gm))

    # The backward graph is run later, where Dynamo may be watching.
    def backward(gm: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
        return torch.compiler.disable(cache.output(compile_both(gm, compile_backward)))

    try:
        with (
            keeping_first_sources(),
            choosing_attention(module, parsed),
            cache.serving(module, inputs),
        ):
            compiled = aot_module_simplified(
                module,
                inputs,
                fw_compiler=forward,
                bw_compiler=torch.compiler.disable(backward),
                inference_compiler=inference,
                partition_fn=cut,
                decompositions=_in_turn(
                    REPAIRS, decompositions_for(inputs), decompositions_for_floats(module)
                ),
                keep_inference_input_mutations=True,
            )
    except WritesThroughWindows:
        reason = "the graph writes through an unfold whose windows leave elements out"
        if parsed.strict:
            raise Error(f"{reason}, which only PyTorch can run, and strict is set") from None
        Device.warn(f"{reason}, so PyTorch runs it")
        return module.forward
    sharing = sharing_of(inputs, is_updated)
    if cache.is_ahead_of_time:
        return SavableCall(compiled, module, sharing, may_convolve_in_tf32(module))
    compiled = watch_gradients(compiled, module)
    if parsed.works_in_background:
        compiled = bridge_missing_kernels(compiled, module)
    if torch._dynamo.config.suppress_errors:
        compiled = suppress_planning_errors(compiled, module)
    return keep_tangents(guard_sharing(compiled, module, sharing), module)


def compile_graph(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Callable[..., Any]:
    """What `backend="rabbet"` names."""
    parsed = parse_options(mode, options)
    fix_plain_floats(module, inputs)
    unpack_loaded_artifacts()

    def compile_aten(graph: torch.fx.GraphModule) -> BoxedFunction:
        compiled = translate(graph, parsed, wait_of(graph, parsed, is_ahead_of_time()))
        if not compiled.fits_tensors:
            raise Error(
                f"the target is {parsed.target} but the tensors are on {compiled.device}. Leave "
                "the target out, or use rabbet.explain to see the plan without running it"
            )
        if is_ahead_of_time():
            plan_ahead(compiled)
        return compiled

    return trace(module, inputs, compile_aten, parsed, replay=parsed.replays, cached=True)
