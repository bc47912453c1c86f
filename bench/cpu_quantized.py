"""A quantized linear layer on a CPU, in the formats that people write: `--suite cpu_quantized`.

The groups are the numbers of rows. `fp32` is the layer that each format should beat.
"""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from frontier import from_int4
from workloads import Maker

Made = tuple[Callable[..., Tensor], tuple[Tensor, ...]]

WIDTH = 4096
GROUP = 128
GROUPS = WIDTH // GROUP


def integers(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, shape, dtype=dtype)


def scales(*shape: int) -> Tensor:
    return (torch.rand(shape) + 1) / WIDTH


def by_groups(values: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    return ((values.unflatten(1, (GROUPS, GROUP)) - zero) * scale).flatten(1)


def group_constants() -> tuple[Tensor, Tensor]:
    return scales(WIDTH, GROUPS, 1), torch.randint(6, 10, (WIDTH, GROUPS, 1)).float()


def fp32() -> Made:
    return F.linear, (torch.randn(WIDTH, WIDTH),)


def int8_channels() -> Made:
    weights = integers(torch.int8, WIDTH, WIDTH), scales(WIDTH)
    return (lambda x, w, scale: F.linear(x, w.to(x.dtype)) * scale), weights


def int8_groups() -> Made:
    weights = integers(torch.int8, WIDTH, WIDTH), *group_constants()
    return (lambda x, w, *constants: F.linear(x, by_groups(w, *constants))), weights


def fp8_channels() -> Made:
    weights = torch.randn(WIDTH, WIDTH).to(torch.float8_e4m3fn), scales(WIDTH, 1)
    return (lambda x, w, scale: F.linear(x, w.to(x.dtype) * scale)), weights


def int4_pairs() -> Made:
    """Neighbours along K share a byte."""
    weights = integers(torch.uint8, WIDTH, WIDTH // 2), *group_constants()
    return (lambda x, *weight: F.linear(x, from_int4(*weight))), weights


def int4_halves() -> Made:
    """The low halves of the bytes hold the first half of K."""

    def layer(x: Tensor, w: Tensor, *constants: Tensor) -> Tensor:
        return F.linear(x, by_groups(torch.cat((w & 15, w >> 4), 1), *constants))

    return layer, (integers(torch.uint8, WIDTH, WIDTH // 2), *group_constants())


def int4_words() -> Made:
    """Eight neighbours along K share an int32."""

    def layer(x: Tensor, w: Tensor, *constants: Tensor) -> Tensor:
        values = (w[..., None] >> torch.arange(0, 32, 4, dtype=torch.int32)) & 15
        return F.linear(x, by_groups(values.flatten(1), *constants))

    return layer, (integers(torch.int32, WIDTH, WIDTH // 8), *group_constants())


def int4_columns() -> Made:
    """As above, but the weight is [K, N], as GPTQ stores it."""

    def layer(x: Tensor, w: Tensor, scale: Tensor) -> Tensor:
        values = (w[:, None] >> torch.arange(0, 32, 4, dtype=torch.int32)[:, None]) & 15
        return x @ ((values.reshape(GROUPS, GROUP, WIDTH) - 8) * scale).flatten(0, 1)

    return layer, (integers(torch.int32, WIDTH // 8, WIDTH), scales(GROUPS, 1, WIDTH))


def int4_table() -> Made:
    """Each code stands for one of 16 numbers, as in NF4."""

    def layer(x: Tensor, w: Tensor, table: Tensor, scale: Tensor) -> Tensor:
        codes = torch.stack((w >> 4, w & 15), -1).view(WIDTH, GROUPS, GROUP)
        return F.linear(x, (table[codes.long()] * scale).flatten(1))

    codes = integers(torch.uint8, WIDTH, WIDTH // 2)
    return layer, (codes, torch.randn(16), scales(WIDTH, GROUPS, 1))


def int8_dynamic() -> Made:
    """The rows are quantized too, and the product is of integers."""

    def layer(x: Tensor, w: Tensor, scale: Tensor) -> Tensor:
        step = x.abs().amax(-1, keepdim=True) / 127
        return torch._int_mm((x / step).round().to(torch.int8), w.T) * step * scale

    return layer, (integers(torch.int8, WIDTH, WIDTH), scales(WIDTH))


FORMATS = (
    *(fp32, int8_channels, int8_groups, fp8_channels),
    *(int4_pairs, int4_halves, int4_words, int4_columns, int4_table, int8_dynamic),
)


def make(layer: Callable[[], Made], rows: int, _: Maker) -> Made:
    function, weights = layer()
    return function, (torch.randn(rows, WIDTH), *weights)


WORKLOADS = {
    f"{layer.__name__}_{rows}": (f"rows_{rows}", functools.partial(make, layer, rows))
    for rows in (1, 8, 128)
    for layer in FORMATS
}
