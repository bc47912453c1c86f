"""Products of int8 and fp8, and PyTorch's products with packed weights."""

import pytest
import torch
import torch.nn.functional as F
from torch._higher_order_ops.out_dtype import out_dtype
from torch.nn.functional import ScalingType

from comparison import (
    assert_as_accurate,
    assert_matches_eager,
    assert_none_found_wrong,
    compiled,
    kinds,
    left_to_host,
    needs_gpu,
    relative_error,
    report_of,
    whole,
)

aten = torch.ops.aten
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def int8(device, *shape, dtype=torch.int8):
    limits = torch.iinfo(dtype)
    return torch.randint(limits.min, limits.max + 1, shape, dtype=dtype).to(device)


def exact_product(a, b):
    return (a.double() @ b.double()).int()


def assert_compiles_to(exact, function, *args, **options):
    assert torch.equal(compiled(function, strict=True, **options)(*args), exact)


@pytest.mark.parametrize(("rows", "k", "columns"), [(5, 1, 7), (17, 72, 24), (130, 2500, 40)])
@pytest.mark.parametrize("is_k_major", [False, True])
def test_integer_product(device, rows, k, columns, is_k_major):
    a = int8(device, rows, k)
    b = int8(device, columns, k).T if is_k_major else int8(device, k, columns)
    assert_compiles_to(exact_product(a, b), lambda a, b: torch._int_mm(a, b), a, b)


def test_sums_past_float32s_integers_are_exact(device):
    a = torch.full((24, 4104), 127, dtype=torch.int8, device=device)
    b = torch.full((8, 4104), -127, dtype=torch.int8, device=device)
    a[:, 0] = 2
    assert_compiles_to(exact_product(a, b.T), lambda a, b: torch._int_mm(a, b.T), a, b)


@pytest.mark.skipif(torch.__version__ < "2.12", reason="earlier versions take only int8")
def test_unsigned_left_operand():
    a, b = int8("cpu", 9, 40, dtype=torch.uint8), int8("cpu", 40, 16)
    assert_matches_eager(lambda a, b: torch._int_mm(a, b), a, b, strict=True)


@pytest.mark.skipif(torch.__version__ < "2.12", reason="earlier versions take only int8")
def test_an_offset_that_is_taken_off_again_costs_no_pass_over_the_weight():
    def function(a, b):
        """As torchao multiplies on a CPU with VNNI."""
        shifted = torch._int_mm((a.int() + 128).to(torch.uint8), b)
        return shifted.sub_(b.sum(dim=0, keepdim=True, dtype=torch.int32) * 128)

    a, b = int8("cpu", 9, 40), int8("cpu", 16, 40).T
    assert_compiles_to(exact_product(a, b), function, a, b)
    assert kinds(report_of(function, a, b, choices="template")) == ["template"]


@pytest.mark.parametrize("dtype", [torch.int8, torch.float32])
def test_out_dtype(device, dtype):
    a, b = int8(device, 32, 64).to(dtype), int8(device, 64, 16).to(dtype)
    function = lambda a, b: out_dtype(aten.mm.default, torch.int32, a, b)  # noqa: E731
    assert_compiles_to(exact_product(a, b), function, a, b)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_cpu_quantizes_inside_the_product(is_transposed):
    def function(x, w):
        return torch._int_mm(x.round().to(torch.int8), w.T)

    x = whole("cpu", 77, 300, limit=120).T if is_transposed else whole("cpu", 300, 77, limit=120)
    w = int8("cpu", 24, 77)
    (region,) = report_of(function, x, w, choices="template")["regions"]
    assert next(c["name"] for c in region["choices"] if c["chosen"]).startswith("fused:")
    assert_compiles_to(exact_product(x, w.T), function, x, w, choices="template")


def test_sizes_that_vary(device):
    run = compiled(lambda a, b: torch._int_mm(a, b.T).relu(), dynamic=True, strict=True)
    for rows, k in [(20, 64), (70, 1040), (33, 3000)]:
        a, b = int8(device, rows, k), int8(device, 24, k)
        assert torch.equal(run(a, b), exact_product(a, b.T).relu())


def powers_of_two(device, *shape):
    return torch.exp2(whole(device, *shape, limit=1))


def fp8_operands(device, rows, k, columns, dtypes=(E4M3, E4M3)):
    """Small enough for sums of 14 bits to be exact."""
    return whole(device, rows, k).to(dtypes[0]), whole(device, columns, k).to(dtypes[1]).T


def dequantized(x, scales):
    for axis, extent in enumerate(x.shape):
        if scales.shape[axis] not in (1, extent):
            scales = scales.repeat_interleave(128, axis).narrow(axis, 0, extent)
    return x.double() * scales


def scaled_exactly(a, b, scale_a, scale_b):
    return (dequantized(a, scale_a) @ dequantized(b, scale_b)).float()


@pytest.mark.parametrize(
    ("left", "right", "dtypes", "fast"),
    [
        ((1, 1), (1, 1), (E4M3, E5M2), True),
        ((200, 1), (1, 272), (E5M2, E4M3), False),
        ((200, 3), (3, 3), (E4M3, E4M3), False),
        ((200, 3), (3, 272), (E4M3, E4M3), True),
        ((2, 3), (3, 272), (E4M3, E5M2), False),
    ],
)
def test_scaled_product(device, left, right, dtypes, fast):
    def function(*args):
        return torch._scaled_mm(*args, out_dtype=torch.float32, use_fast_accum=fast)

    args = *fp8_operands(device, 200, 336, 272, dtypes), powers_of_two(device, *left)
    args = *args, powers_of_two(device, *right)
    assert_compiles_to(scaled_exactly(*args), function, *args)


@pytest.mark.parametrize("by_recipe", [False, True])
def test_scales_of_blocks_at_sizes_that_vary(device, by_recipe):
    of_rows, of_squares = ScalingType.BlockWise1x128.value, ScalingType.BlockWise128x128.value

    def function(a, b, x, y):
        if by_recipe:
            return aten._scaled_mm_v2(
                a, b, [x], [of_rows], [0], [y], [of_squares], [0], None, x.dtype
            )
        return torch._scaled_mm(a, b, x, y, out_dtype=x.dtype)

    run = compiled(function, strict=True)
    for rows, k in [(20, 512), (70, 1024), (200, 1536)]:
        scales = powers_of_two(device, k // 128, rows).T, powers_of_two(device, 2, k // 128).T
        args = *fp8_operands(device, rows, k, 256), *scales
        assert torch.equal(run(*args), scaled_exactly(*args))


def test_scaled_product_with_a_bias(device):
    def function(a, b, scale_a, scale_b, bias):
        return torch._scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=bias.dtype).relu()

    scales = torch.tensor(0.5, device=device), torch.tensor([0.25], device=device)
    bias = whole(device, 48, dtype=torch.bfloat16)
    assert_matches_eager(function, *fp8_operands(device, 9, 64, 48), *scales, bias, strict=True)


def test_an_fp8_result_is_left_to_pytorch(device):
    one = torch.ones((), device=device)
    report = report_of(
        lambda a, b: torch._scaled_mm(a, b, one, one), *fp8_operands(device, 16, 32, 16)
    )
    assert left_to_host(report) == {"aten._scaled_mm"}


@pytest.mark.parametrize(
    "recipes",
    [
        (ScalingType.TensorWise, ScalingType.TensorWise),
        (ScalingType.RowWise, ScalingType.RowWise),
        (ScalingType.BlockWise1x128, ScalingType.BlockWise128x128),
        (ScalingType.BlockWise128x128, ScalingType.BlockWise1x128),
    ],
)
def test_scales_by_recipe(device, recipes):
    def scales(recipe):
        """As [lines, K], and as the recipe lays them out for the left operand."""
        if recipe == ScalingType.BlockWise128x128:
            padded = powers_of_two(device, 2, 4)
            return padded[:, :3], padded.T
        shape = {ScalingType.TensorWise: (1, 1), ScalingType.RowWise: (1, 256)}.get(
            recipe, (3, 256)
        )
        return (powers_of_two(device, *shape).T,) * 2

    def function(a, b, x, y):
        return aten._scaled_mm_v2(a, b, [x], codes[:1], [0], [y], codes[1:], [0], None, x.dtype)

    codes = [recipe.value for recipe in recipes]
    a, b = fp8_operands(device, 256, 384, 256)
    (left, given_left), (right, given_right) = map(scales, recipes)
    if recipes[0] == ScalingType.RowWise:
        given_left, given_right = left.flatten()[:, None], right.flatten()[None]
    exact = scaled_exactly(a, b, left, right.T)
    assert_compiles_to(exact, function, a, b, given_left, given_right)
    if device == "cuda":  # where eager has every recipe
        assert torch.equal(function(a, b, given_left, given_right), exact)


def to_fp8(x, block):
    blocks = x.float().unflatten(1, (-1, block))
    scale = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-6) / 448
    return (blocks / scale).flatten(1).to(E4M3), scale.squeeze(-1)


def gated(x, gate, gate_scales, up, up_scales):
    x, scales = to_fp8(F.rms_norm(x, x.shape[1:]), x.shape[1] // gate_scales.shape[0])
    gate, up = (
        torch._scaled_mm(x, w.T, scales, s, out_dtype=torch.bfloat16)
        for w, s in ((gate, gate_scales), (up, up_scales))
    )
    return F.silu(gate) * up


def gated_arguments(device, rows, scales):
    weights = [
        (torch.randn(256, 256, device=device).to(E4M3), torch.rand(scales, device=device) / 16)
        for _ in range(2)
    ]
    return torch.randn(rows, 256, device=device), *weights[0], *weights[1]


@pytest.mark.parametrize("scales", [(1, 256), (2, 2)])
def test_quantizing_joins_the_norm_and_siblings_share_a_kernel(device, scales):
    report = report_of(gated, *gated_arguments(device, 96, scales), choices="template")
    assert kinds(report)[-1] == "template"
    assert set(kinds(report)[:-1]) == {"loop"}
    assert len(kinds(report)) == (2 if scales[0] == 1 else 3)


def dynamic_int8(x, w, bias):
    scale = x.abs().amax(-1, keepdim=True) / 127
    return F.gelu(torch._int_mm((x / scale).round().to(torch.int8), w.T) * scale / 500 + bias)


def static_int8(x, w, bias):
    return torch._int_mm((x * 30).round().clamp(-128, 127).to(torch.int8), w.T) + bias


def test_the_tuner_accepts_every_choice(device, one_thread):
    args = torch.randn(40, 96, device=device), int8(device, 32, 96), torch.randn(32, device=device)
    assert_none_found_wrong(report_of(dynamic_int8, *args, tune="fast"))
    assert_none_found_wrong(report_of(static_int8, *args, tune="fast"))
    assert_none_found_wrong(report_of(gated, *gated_arguments(device, 8, (2, 2)), tune="fast"))


def test_a_scale_has_eagers_last_bit(device):
    x = torch.randn(64, 1024, device=device, dtype=torch.bfloat16)
    for ours, eagers in zip(compiled(to_fp8)(x, 128), to_fp8(x, 128), strict=True):
        assert torch.equal(ours.float(), eagers.float())


def test_int8_weights():
    x, w = whole("cpu", 3, 64, dtype=torch.bfloat16), int8("cpu", 24, 64)
    scales = powers_of_two("cpu", 24).bfloat16()
    assert_matches_eager(lambda *args: torch._weight_int8pack_mm(*args), x, w, scales, strict=True)


def int4_weight(device, columns, k, group):
    values = torch.randint(16, (columns, k), device=device, dtype=torch.int32)
    scales_and_zeros = torch.randn(k // group, columns, 2, device=device).bfloat16()
    scales, zeros = scales_and_zeros.double().repeat_interleave(group, 0).unbind(2)
    return values, scales_and_zeros, (values.T - 8) * scales + zeros


@pytest.mark.parametrize("columns", [16, 128, 80])
def test_int4_weights_in_the_cpus_blocks(columns):
    def function(x, packed, scales_and_zeros):
        return torch._weight_int4pack_mm_for_cpu(x, packed, 32, scales_and_zeros)

    values, scales_and_zeros, weight = int4_weight("cpu", columns, 128, 32)
    packed = torch._convert_weight_to_int4pack_for_cpu(values, 1)
    args = torch.randn(5, 128).bfloat16(), packed, scales_and_zeros
    result = compiled(function, strict=True)(*args)
    assert_as_accurate(result, function(*args), args[0].double() @ weight)


def in_tiles(values, words):
    """What `_convert_weight_to_int4pack` gives on a GPU."""
    columns, k = values.shape
    tiles = torch.zeros(columns // 8, k // (32 * words), 32, words, dtype=torch.int32)
    for at in range(k):
        lanes = torch.arange(8) * 4 + at % 8 // 2
        shifted = values[:, at].reshape(-1, 8).cpu() << (at % 32 // 8 * 4 + at % 2 * 16)
        tiles[:, at // (32 * words), lanes, at // 32 % words] |= shifted
    return tiles.to(values.device)


@pytest.mark.parametrize(("words", "group"), [(4, 128), (1, 32)])
def test_int4_weights_in_tiles(device, words, group):
    values, scales_and_zeros, weight = int4_weight(device, 24, 256, group)
    x = torch.randn(5, 256, device=device).bfloat16()
    run = compiled(lambda x, w, s: torch._weight_int4pack_mm(x, w, group, s), strict=True)
    result = run(x, in_tiles(values, words), scales_and_zeros)
    assert_as_accurate(result, x @ weight.bfloat16(), x.double() @ weight)


@needs_gpu
@pytest.mark.parametrize("words", [1, 2, 4])
def test_the_tiles_are_pytorchs(words):
    values = int4_weight("cuda", 24, 256, 32)[0]
    pairs = (values[:, ::2] << 4 | values[:, 1::2]).to(torch.uint8)
    assert torch.equal(in_tiles(values, words), torch._convert_weight_to_int4pack(pairs, 2 * words))


@needs_gpu
@pytest.mark.parametrize("rows", [16, 512])
@pytest.mark.parametrize("choices", ["template", "library"])
def test_long_fp8_sums_are_as_accurate_as_eagers(rows, choices):
    def function(a, b, scale):
        return torch._scaled_mm(a, b.T, scale, scale, out_dtype=torch.float32)

    a, b = (torch.rand(n, 8192, device="cuda").to(E4M3) for n in (rows, 256))
    args, exact = (a, b, torch.ones((), device="cuda")), a.double() @ b.double().T
    result = compiled(function, choices=choices)(*args)
    assert relative_error(result, exact) <= 1.1 * relative_error(function(*args), exact)
