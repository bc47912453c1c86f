"""Quantized weights are unpacked inside the product's kernel, on a GPU as on the CPU."""

import pytest
import torch
import torch.nn.functional as F

from comparison import (
    assert_as_accurate,
    assert_none_found_wrong,
    compiled,
    kinds,
    needs_gpu,
    report_of,
)

COLUMNS, K = 328, 384


def floats(*shape):
    return torch.randn(shape).bfloat16()


def codes(*shape, dtype=torch.uint8):
    limits = torch.iinfo(dtype)
    return torch.randint(limits.min, limits.max, shape, dtype=dtype)


def in_groups(weight, scale):
    return (weight.unflatten(1, (scale.size(1), -1)) * scale[..., None]).flatten(1)


def int8_by_channel(x, w, scale):
    return F.linear(x, w.to(x.dtype)) * scale


def int8_by_columns(x, w, scale, zero):
    return x @ ((w.to(x.dtype) - zero) * scale)


def fp8_in_groups(x, w, scale):
    return F.linear(x, in_groups(w.to(x.dtype), scale))


def int4_interleaved(x, w, scale):
    nibbles = torch.stack([w & 15, w >> 4], -1).flatten(1)
    return F.linear(x, in_groups(nibbles.to(x.dtype) - 8, scale))


def int4_signed_halves(x, w, scale):
    return F.linear(x, in_groups(torch.cat([w << 4 >> 4, w >> 4], 1).to(x.dtype), scale))


def int4_in_words(x, w, scale):
    shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=x.device)
    nibbles = ((w[:, None] >> shifts[:, None]) & 15).flatten(0, 1)
    return x @ ((nibbles.to(x.dtype) - 8) * scale.repeat_interleave(64, 0))


def int2_codebook(x, w, table, scale):
    indices = torch.stack([w >> shift & 3 for shift in (6, 4, 2, 0)], -1).flatten(1).long()
    return F.linear(x, in_groups(table[indices], scale))


def ternary(x, w, scale):
    digits = torch.stack([w // 3**place % 3 for place in range(4)], -1).flatten(1)
    return F.linear(x, (digits.to(x.dtype) - 1) * scale)


def gated(x, gate, gate_scale, up, up_scale):
    return F.silu(int4_interleaved(x, gate, gate_scale)) * int4_interleaved(x, up, up_scale)


def int4_weight():
    return codes(COLUMNS, K // 2), floats(COLUMNS, K // 128) / 64


WEIGHTS = {
    int8_by_channel: lambda: (codes(COLUMNS, K, dtype=torch.int8), floats(COLUMNS)),
    int8_by_columns: lambda: (codes(K, COLUMNS), floats(COLUMNS), floats(COLUMNS) + 128),
    fp8_in_groups: lambda: (floats(COLUMNS, K).to(torch.float8_e4m3fn), floats(COLUMNS, 4)),
    int4_interleaved: int4_weight,
    int4_signed_halves: lambda: (codes(COLUMNS, K // 2, dtype=torch.int8), floats(COLUMNS, 12)),
    int4_in_words: lambda: (codes(K // 8, COLUMNS, dtype=torch.int32), floats(K // 64, COLUMNS)),
    int2_codebook: lambda: (codes(COLUMNS, K // 4), floats(4), floats(COLUMNS, 6)),
    ternary: lambda: (codes(COLUMNS, K // 4), floats()),
    gated: lambda: int4_weight() + int4_weight(),
}

each_format = pytest.mark.parametrize("function", WEIGHTS, ids=lambda function: function.__name__)


def widened(tensor):
    return tensor.double() if tensor.is_floating_point() else tensor


@each_format
def test_hopper_stores_no_weight(function):
    rows = 5 if list(WEIGHTS).index(function) % 2 else 150
    args = floats(rows, K), *WEIGHTS[function]()
    report = report_of(function, *args, target="cuda:sm_90a", choices="template")
    assert kinds(report) == ["template"]


def test_other_gpus_unpack_for_few_rows():
    report = report_of(int4_interleaved, floats(5, K), *int4_weight(), target="cuda:sm_80")
    assert kinds(report) == ["template"]


def test_an_activation_that_many_tiles_read_is_stored():
    def project(x, w, scale):
        return int4_interleaved(x.sigmoid(), w, scale)

    report = report_of(
        project, floats(150, K), *int4_weight(), target="cuda:sm_90a", choices="template"
    )
    assert kinds(report) == ["loop", "template"]


@needs_gpu
@each_format
@pytest.mark.parametrize("rows", [1, 37, 300])
def test_answers_on_the_gpu(function, rows):
    args = [tensor.cuda() for tensor in (floats(rows, K), *WEIGHTS[function]())]
    result = compiled(function, choices="template")(*args)
    assert_as_accurate(result, function(*args), function(*map(widened, args)))


@needs_gpu
@pytest.mark.parametrize("rows", [3, 200])
def test_the_tuner_accepts_the_kernels(rows):
    args = [tensor.cuda() for tensor in (floats(rows, K), *WEIGHTS[gated]())]
    assert_none_found_wrong(report_of(gated, *args, tune="full"))
