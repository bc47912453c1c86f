"""Small Hugging Face models with random weights."""

import torch
import transformers as hf

VOCABULARY = 264
DECODER = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def tokens(device, length=12):
    return torch.randint(VOCABULARY, (2, length), device=device)


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER))


def qwen3():
    return hf.Qwen3ForCausalLM(hf.Qwen3Config(**DECODER, head_dim=16))


def gpt2(dropout=0.0):
    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    special = {"bos_token_id": 0, "eos_token_id": 0}
    sizes = {"vocab_size": VOCABULARY, "n_positions": 32, "n_embd": 64, "n_layer": 2, "n_head": 4}
    return hf.GPT2LMHeadModel(hf.GPT2Config(**sizes, **dropouts, **special))
