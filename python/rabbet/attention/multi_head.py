"""Reaches the attention inside `multi_head_attention_forward`, which Dynamo leaves as one node."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch.fx import Node

_WHOLE = F.multi_head_attention_forward


def head_size_without_dropout(node: Node) -> int | None:
    """None if the call drops weights, or if its heads change from call to call."""
    given = inspect.signature(_WHOLE).bind(*node.args, **node.kwargs)
    given.apply_defaults()
    width, heads = given.arguments["embed_dim_to_check"], given.arguments["num_heads"]
    drops = given.arguments["training"] and given.arguments["dropout_p"] != 0
    return (
        width // heads if isinstance(width, int) and isinstance(heads, int) and not drops else None
    )


@functools.cache
def multi_head_attention_with(attend: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch's function, calling `attend` for `scaled_dot_product_attention`."""
    # A torch function mode would take the whole call, and so hide what is inside it.
    names = vars(F) | {
        "scaled_dot_product_attention": attend,
        "has_torch_function": lambda _: False,
    }
    changed = types.FunctionType(_WHOLE.__code__, names, argdefs=_WHOLE.__defaults__)

    def multi_head_attention(*args: Any, **kwargs: Any) -> Any:
        return changed(*args, **kwargs)

    return multi_head_attention
