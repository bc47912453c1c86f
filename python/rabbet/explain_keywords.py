"""Tells the options among `explain`'s keyword arguments from those of the explained function."""

import difflib
import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from rabbet._native import Error
from rabbet.device import Device
from rabbet.inductor_options import inductor_names, is_inductors
from rabbet.options import OPTION_NAMES

_OWN = (*OPTION_NAMES, "dynamic")
_WAY_OUT = "to give it to the function, bind it with functools.partial"
_NEAR_INDUCTORS = 0.9  # of its hundreds of names, some resemble any word


def _parameters(function: Callable[..., Any], args: Sequence[Any]) -> tuple[set[str], bool]:
    """The names that `args` leave open, and whether the function takes any other name too."""
    function = getattr(function, "_orig_mod", function)
    try:
        signature = inspect.signature(
            function.forward if isinstance(function, torch.nn.Module) else function
        )
        bound = signature.bind_partial(*args).arguments
    except (TypeError, ValueError):  # it has no signature, or the call will say what is wrong
        return set(), True
    parameters = signature.parameters.values()
    named = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    return named - bound.keys(), any(p.kind is p.VAR_KEYWORD for p in parameters)


def _refuse_misspelt_option(name: str) -> None:
    near = difflib.get_close_matches(name, _OWN, 1) or difflib.get_close_matches(
        name, inductor_names(), 1, _NEAR_INDUCTORS
    )
    if near:
        raise Error(f'unknown option "{name}"; did you mean "{near[0]}"? If not, {_WAY_OUT}')


def split_keywords(
    function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options, and the function's keyword arguments."""
    declared, takes_any = _parameters(function, args)
    options, arguments = {}, {}
    for name, value in keywords.items():
        could_set_option = isinstance(value, str | numbers.Integral)
        could_set_option |= value is None and name in ("mode", "dynamic")
        if name in _OWN and (could_set_option or not (name in declared or takes_any)):
            if name in declared:
                Device.warn(f"explain takes {name}={value!r} as its own option; {_WAY_OUT}")
            options[name] = value
        elif name in declared or (takes_any and not could_set_option and "." not in name):
            arguments[name] = value
        elif is_inductors(name):
            options[name] = value
        elif takes_any:
            _refuse_misspelt_option(name)
            arguments[name] = value
        else:
            raise Error(
                f'unknown option "{name}", which is no argument of the function either; the '
                f"options are {', '.join(_OWN)} and Inductor's"
            )
    return options, arguments
