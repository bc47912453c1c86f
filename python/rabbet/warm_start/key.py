"""The key of a cached trace: a hash of all that tracing and translating a graph depend on.

PyTorch's own key knows nothing of Rabbet, and leaves out offsets, shared storage, attention's back
ends and the code of custom operations. Whatever this key cannot cover, it refuses.
"""

import hashlib
import os
import pathlib
import platform
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.fx.experimental._config
from sympy import srepr
from torch._decomp import decomposition_table
from torch._dynamo.symbolic_convert import TensorifyState
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache, check_node_safe
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd import forward_ad
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from rabbet import _native
from rabbet.host_call import name_of
from rabbet.inlining import graphs_in, module_of
from rabbet.options import ParsedOptions, imitated_architecture
from rabbet.origins import origin_of
from rabbet.sizes import Symbolic

# The operations of any other namespace have formulas and fake kernels that their owner may edit.
_PYTORCHS_NAMESPACES = ("aten", "prims", "_c10d_functional", "_c10d_functional_autograd")
_PACKAGES = ("torch", "builtins", "math", "_operator")
# PyTorch does not cache these, but they hold only graphs, which the key covers.
_CONTROL_FLOW = ("cond", "while_loop", "scan", "map_impl", "associative_scan")
# A graph's code spells these out in full.
_LITERALS = (
    int | float | complex | str | types.NoneType | types.EllipsisType,
    torch.dtype | torch.device | torch.layout | torch.memory_format,
)


def _hash_of_build() -> str:
    digest = hashlib.sha256(pathlib.Path(_native.__file__).read_bytes())
    walk = os.walk(pathlib.Path(__file__).parents[1], followlinks=True)
    files = (pathlib.Path(folder, name) for folder, _, names in walk for name in names)
    for file in sorted(file for file in files if file.suffix == ".py"):
        digest.update(file.read_bytes())
    return digest.hexdigest()


# Taken now, since an upgrade may replace the files while this process runs.
BUILD = _hash_of_build()


def _nodes(module: GraphModule) -> Iterator[Node]:
    return (node for part in graphs_in(module) for node in part.graph.nodes)


def _package_of(function: object) -> str:
    return str(getattr(function, "__module__", None) or "torch").partition(".")[0]


def _check_node(node: Node) -> None:
    target = node.target
    if not (
        isinstance(target, torch._ops.HigherOrderOperator) and name_of(target) in _CONTROL_FLOW
    ):
        check_node_safe(node)
    if node.op == "call_module" or (node.op == "get_attr" and module_of(node) is None):
        raise BypassAOTAutogradCache(f"the graph holds the object {target}")
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        if str(target).partition(".")[0] not in _PYTORCHS_NAMESPACES:
            raise BypassAOTAutogradCache(f"{target} is a custom operation")
    elif name_of(target).startswith(("triton_kernel", "auto_functionalized")):
        raise BypassAOTAutogradCache("the graph calls a custom kernel")
    elif isinstance(target, types.BuiltinFunctionType) and _package_of(target) not in _PACKAGES:
        raise BypassAOTAutogradCache(f"{name_of(target)} is an extension's function")

    def check_argument(argument: Any) -> Any:
        if not isinstance(argument, (Node, *_LITERALS)):
            raise BypassAOTAutogradCache(f"an argument is a {type(argument).__name__}")

    torch.fx.node.map_aggregate((node.args, node.kwargs), check_argument)
    for value in tree_leaves(node.meta.get("example_value")):
        if isinstance(value, torch.Tensor) and not _is_plain(value, (FakeTensor,)):
            raise BypassAOTAutogradCache(f"{node.name} is not a plain tensor")


def _is_plain(tensor: torch.Tensor, kinds: tuple[type, ...]) -> bool:
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return type(tensor) in kinds and is_dense and not is_wrapped


def check_has_key(module: GraphModule, inputs: Sequence[Any]) -> None:
    """Raises BypassAOTAutogradCache if tracing Dynamo's graph would run code or read data that the
    key does not cover."""
    for node in _nodes(module):
        _check_node(node)
    if any(part.meta.get("_checkpoint_context_fn") for part in graphs_in(module)):
        raise BypassAOTAutogradCache("a checkpoint has a policy of its own")
    for x in inputs:
        is_plain = isinstance(x, torch.Tensor) and _is_plain(x, (torch.Tensor, torch.nn.Parameter))
        if not (is_plain or isinstance(x, torch.SymInt)):
            raise BypassAOTAutogradCache(f"an input is a {type(x).__name__}")
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        raise BypassAOTAutogradCache("a transform such as vmap is active")
    if any(map(callable, _tracing_configuration().values())):
        raise BypassAOTAutogradCache("AOTAutograd is configured with a function")
    for operation, function in decomposition_table.items():
        is_custom = _package_of(function) != "torch"
        if is_custom and str(operation).partition(".")[0] in _PYTORCHS_NAMESPACES:
            raise BypassAOTAutogradCache(f"{operation} has a custom decomposition")


def _tracing_configuration() -> dict[str, Any]:
    configurations: Any = torch._functorch.config, torch.fx.experimental._config
    return {
        name: sorted(value, key=repr) if isinstance(value, set) else value
        for configuration in configurations
        for name, value in configuration.get_config_copy().items()
    }


def _settings() -> Iterator[object]:
    """PyTorch's global state, as far as tracing or a lowering reads it."""
    yield torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_anomaly_enabled()
    yield torch.get_default_dtype(), torch.get_default_device(), torch.get_num_threads()
    yield torch.get_deterministic_debug_mode()
    yield torch._C._get_deterministic_fill_uninitialized_memory()
    yield torch.is_autocast_cache_enabled(), torch._C._is_view_replay_enabled()
    for device in ("cpu", "cuda", "xpu"):
        yield torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
    backends: Any = torch.backends
    cuda, cudnn, mkldnn = backends.cuda, backends.cudnn, backends.mkldnn
    yield [x.fp32_precision for x in (cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul)]
    yield cuda.matmul.allow_fp16_reduced_precision_reduction, cuda.matmul.allow_fp16_accumulation
    yield cuda.matmul.allow_bf16_reduced_precision_reduction
    yield cudnn.enabled, cudnn.deterministic, cudnn.benchmark, mkldnn.enabled
    yield cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.cudnn_sdp_enabled()
    yield cuda.math_sdp_enabled(), cuda.fp16_bf16_reduction_math_sdp_allowed()
    yield torch._C._get_sdp_priority_order(), backends.mha.get_fastpath_enabled()
    yield backends.opt_einsum.enabled, backends.opt_einsum.strategy
    yield _tracing_configuration(), torch.compiler.config.cache_key_tag
    yield torch._inductor.config.unsafe_marked_cacheable_functions


def _hardware(device: torch.device) -> object:
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        model = properties.name, properties.major, properties.minor, imitated_architecture()
        # During a capture, attention is left untuned.
        return model, torch.backends.cudnn.version(), torch.cuda.is_current_stream_capturing()
    return torch.xpu.get_device_name(device) if device.type == "xpu" else None


def _machine(module: GraphModule) -> Iterator[object]:
    yield sys.version_info[:2], torch.__version__, torch.version.git_version
    yield platform.machine(), torch.backends.cpu.get_cpu_capability()
    values = tree_leaves([node.meta.get("example_value") for node in _nodes(module)])
    for device in sorted({x.device for x in values if isinstance(x, torch.Tensor)}, key=str):
        yield device, _hardware(device)


def _number(number: object) -> object:
    return number.node.expr if isinstance(number, Symbolic) else number


def _input(node: Node, actual: Any) -> object:
    traced = node.meta["example_value"]
    if not isinstance(traced, torch.Tensor):
        return _number(traced)
    return (
        [_number(n) for n in (*traced.shape, *traced.stride(), traced.storage_offset())],
        (actual.dtype, actual.device, actual.is_conj(), actual.is_neg(), actual.is_inference()),
        (actual.requires_grad, actual.is_leaf, actual._is_view(), type(actual).__name__),
        actual.grad_dtype if actual.is_leaf else None,
        node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"),
    )


def _floats() -> object:
    """Dynamo's symbolic floats: whether each has been fixed, and what Dynamo has assumed of them.

    A trace may hold a value that such a guard implies, and an entry's own guards see only sizes.
    """
    context: Any = torch._guards.TracingContext.get()
    environment = context.fake_mode.shape_env
    floats = {x for x in environment.var_to_range if not x.is_integer}
    return (
        sorted(
            (x.name, TensorifyState.should_specialize(x.name), srepr(environment.replace(x)))
            for x in floats
        ),
        [srepr(guard.expr) for guard in environment.guards if floats & guard.expr.free_symbols],
    )


def storage_numbers(inputs: Sequence[Any]) -> list[int]:
    """For each tensor, the position of the first that has its storage."""
    first: dict[int, int] = {}
    tensors = (x for x in inputs if isinstance(x, torch.Tensor))
    return [first.setdefault(x.untyped_storage()._cdata, i) for i, x in enumerate(tensors)]


def code_of(module: GraphModule) -> list[object]:
    """Dynamo's graph and those within it, with the user's lines that a report would name."""
    code: list[object] = [
        (name, part.graph.python_code("self").src)
        for name, part in module.named_modules()
        if isinstance(part, GraphModule)
    ]
    for node in _nodes(module):
        value = node.meta.get("example_value")
        number = _number(value) if isinstance(value, Symbolic) else None
        code.append(
            (origin_of(node), node.meta.get("custom"), node.meta.get("user_cache_hash"), number)
        )
    return code


def key_of(
    module: GraphModule, inputs: Sequence[Any], parsed: ParsedOptions, first_code: object
) -> str:
    """For a graph that passed `check_has_key` with `first_code`, and has been rewritten since."""
    arguments = zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True)
    parts = (
        (BUILD, parsed.values, vars(parsed), first_code),
        (code_of(module), [_input(*pair) for pair in arguments], storage_numbers(inputs)),
        (_floats(), list(_settings()), list(_machine(module))),
    )
    return "rabbet-" + hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()
