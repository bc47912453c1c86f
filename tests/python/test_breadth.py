"""Small models of other families, with random weights."""

import pytest
import torch
import transformers as hf

from comparison import compiled
from small_models import DECODER, VOCABULARY, tokens


def t5(device):
    config = hf.T5Config(
        vocab_size=VOCABULARY, d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=4
    )
    inputs = {"input_ids": tokens(device), "decoder_input_ids": tokens(device, 7)}
    return hf.T5ForConditionalGeneration(config), inputs | {"use_cache": False}


def vit(device):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "image_size": 32, "patch_size": 8}
    model = hf.ViTModel(hf.ViTConfig(**sizes, num_hidden_layers=1, num_attention_heads=2))
    return model, {"pixel_values": torch.randn(2, 3, 32, 32, device=device)}


def whisper(device):
    sizes = {"d_model": 32, "num_mel_bins": 8, "max_source_positions": 12, "pad_token_id": 0}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 64}
    inputs = {"input_features": torch.randn(2, 8, 24, device=device), "use_cache": False}
    model = hf.WhisperModel(hf.WhisperConfig(vocab_size=VOCABULARY, **sizes))
    return model, inputs | {"decoder_input_ids": tokens(device, 7)}


def mixtral(device):
    config = hf.MixtralConfig(**DECODER | {"num_hidden_layers": 1}, num_local_experts=4)
    return hf.MixtralForCausalLM(config), {"input_ids": tokens(device), "use_cache": False}


def mamba(device):
    config = hf.MambaConfig(
        vocab_size=VOCABULARY, hidden_size=32, state_size=4, num_hidden_layers=1
    )
    return hf.MambaForCausalLM(config), {"input_ids": tokens(device, 4), "use_cache": False}


def resnet(device):
    config = hf.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic"
    )
    return hf.ResNetModel(config), {"pixel_values": torch.randn(2, 3, 32, 32, device=device)}


@pytest.mark.parametrize("make", [t5, vit, whisper, mixtral, mamba, resnet])
def test_a_model_matches_eager(make, device):
    model, inputs = make(device)
    model = model.to(device).eval()
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        got = compiled(model)(**inputs)[0]
        torch.testing.assert_close(got, model(**inputs)[0], atol=1e-4, rtol=1e-4)
