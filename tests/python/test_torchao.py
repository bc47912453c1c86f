"""Models that torchao has quantized compile whole, and stay as accurate as they are in eager."""

import copy

import pytest
import torch
from torch import nn
from torchao import quantization as ao
from torchao.quantization.quantize_.workflows import QuantizeTensorToFloat8Kwargs

from comparison import compiled, kinds, relative_error, report_of

CONFIGS = {
    "int8_weights": lambda: ao.Int8WeightOnlyConfig(),
    "int8_weights_by_groups": lambda: ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(32)),
    "fp8_weights": lambda: ao.Float8WeightOnlyConfig(),
    "int4_tiles": lambda: ao.Int4WeightOnlyConfig(int4_packing_format="tile_packed_to_4d"),
    "int8_dynamic": lambda: ao.Int8DynamicActivationInt8WeightConfig(),
    "fp8_dynamic": lambda: ao.Float8DynamicActivationFloat8WeightConfig(),
    "fp8_dynamic_by_rows": lambda: ao.Float8DynamicActivationFloat8WeightConfig(
        granularity=ao.PerRow()
    ),
}


def quantized_mlp(name, device):
    if name == "int4_tiles" and device != "cuda":
        pytest.skip("torchao packs tiles only on a GPU")
    model = nn.Sequential(nn.Linear(1024, 256), nn.GELU(), nn.Linear(256, 1024))
    model = model.to(device, torch.bfloat16).requires_grad_(False)
    exact = copy.deepcopy(model).double()
    config = CONFIGS[name]()
    if name.startswith("fp8_dynamic") and device == "cpu":
        # `quantize_` asks for a GPU here, though the tensors that it makes run anywhere.
        for layer in model[::2]:
            of_input, of_weight = config.granularity
            weight = ao.Float8Tensor.from_hp(
                layer.weight,
                granularity=of_weight,
                mm_config=config.mm_config,
                act_quant_kwargs=QuantizeTensorToFloat8Kwargs(granularity=of_input),
            )
            layer.weight = nn.Parameter(weight, requires_grad=False)
    else:
        ao.quantize_(model, config)
    assert all(type(layer.weight.data) is not torch.Tensor for layer in model[::2])
    return model, exact


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("rows", [1, 80])
def test_as_accurate_as_eager(device, name, rows):
    model, exact = quantized_mlp(name, device)
    x = torch.randn(rows, 1024, device=device, dtype=torch.bfloat16)
    result, eager, wanted = compiled(model, strict=True)(x), model(x), exact(x.double())
    assert relative_error(result, wanted) <= 1.1 * relative_error(eager, wanted)
    # Quantizing itself is the larger error, and both sides make the same one.
    assert relative_error(result, eager.double()) <= relative_error(eager, wanted)


@pytest.mark.parametrize("name", [name for name in CONFIGS if "dynamic" not in name])
def test_weights_are_never_unpacked_to_memory(device, name):
    model, _ = quantized_mlp(name, device)
    x = torch.randn(2, 1024, device=device, dtype=torch.bfloat16)
    assert kinds(report_of(model[0], x, choices="template")) == ["template"]


@pytest.mark.parametrize("name", ["int8_dynamic", "fp8_dynamic_by_rows"])
def test_a_dynamic_layer_is_one_loop_and_one_product_on_hopper(device, name):
    model, _ = quantized_mlp(name, device)
    x = torch.randn(80, 1024, device=device, dtype=torch.bfloat16)
    report = report_of(model[:2], x, choices="template", target="cuda:sm_90a")
    assert kinds(report) == ["loop", "template"]
