"""Names the tensors of a call and of its result, as a package knows them."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.utils import _pytree as pytree

from rabbet._native import Error

# The key of a package's metadata under which a `Calling` is stored, as JSON.
CALLING_KEY = "python"


@dataclasses.dataclass
class Calling:
    """What Python needs, beyond the package's named tensors, to call it as the model is called."""

    positional: list[str]  # the names of the parameters that may be given by position
    rest: str | None  # the name of `*args`
    fixed_inputs: dict[str, str] = dataclasses.field(default_factory=dict)  # as `repr` gives them
    results: list[str] = dataclasses.field(default_factory=list)  # the name of each leaf
    fixed_results: dict[str, Any] = dataclasses.field(default_factory=dict)
    result_structure: str = ""  # a serialised TreeSpec

    @staticmethod
    def of(forward: Callable[..., Any]) -> "Calling":
        parameters = inspect.signature(forward).parameters.values()
        positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        return Calling(
            positional, next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None)
        )

    def named_leaves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """In the order in which `(args, kwargs)` flattens."""
        named = dict(zip(self.positional, args, strict=False))
        if further := args[len(self.positional) :]:
            if self.rest is None:
                raise Error(f"the model takes {len(self.positional)} arguments, not {len(args)}")
            named[self.rest] = further
        if twice := named.keys() & kwargs.keys():
            raise Error(f"the argument '{min(twice)}' is given twice")
        leaves: dict[str, Any] = {}
        for name, value in (named | dict(kwargs)).items():
            for full_name, leaf in leaves_of(name, value):
                if full_name in leaves:
                    raise Error(f"two arguments are named '{full_name}'")
                leaves[full_name] = leaf
        return leaves


def leaves_of(name: str, value: object) -> list[tuple[str, Any]]:
    """Each leaf under `name` and its keys, joined by dots."""
    if pytree.tree_is_leaf(value):
        return [(name, value)]
    leaves, _ = pytree.tree_flatten_with_path(value)
    return [(".".join(filter(None, [name, *map(_text_of, path)])), leaf) for path, leaf in leaves]


def _text_of(key: object) -> str:
    if isinstance(key, pytree.SequenceKey):
        return str(key.idx)
    if isinstance(key, pytree.MappingKey):
        return str(key.key)
    return key.name if isinstance(key, pytree.GetAttrKey) else str(key)
