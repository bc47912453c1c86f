"""The element types that Rabbet computes with, under both their names."""

import torch

from rabbet._native import DType

TORCH_DTYPES = {
    DType.boolean: torch.bool,
    DType.u8: torch.uint8,
    DType.i8: torch.int8,
    DType.i16: torch.int16,
    DType.i32: torch.int32,
    DType.i64: torch.int64,
    DType.f8e4m3: torch.float8_e4m3fn,
    DType.f8e5m2: torch.float8_e5m2,
    DType.f16: torch.float16,
    DType.bf16: torch.bfloat16,
    DType.f32: torch.float32,
    DType.f64: torch.float64,
}
DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


def is_float(dtype: DType) -> bool:
    return TORCH_DTYPES[dtype].is_floating_point


def compute_type(dtype: DType) -> DType:
    """The type that arithmetic is done in."""
    return DType.f32 if is_float(dtype) and dtype != DType.f64 else dtype
