"""Whole Hugging Face models."""

import copy

import pytest
import torch
import transformers as hf

import small_models
from comparison import assert_as_accurate, compiled, left_to_host, report_of


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def check(model, **inputs):
    def first_output(module):
        return module(**inputs)[0]

    result = compiled(first_output)(model)
    assert_as_accurate(result, first_output(model), first_output(copy.deepcopy(model).double()))
    left = left_to_host(report_of(first_output, model))
    assert all("scaled_dot_product" in op for op in left), left


@pytest.mark.parametrize(
    ("make", "dtype"),
    [(small_models.llama, torch.float32), (small_models.qwen3, torch.bfloat16)],
    ids=["llama", "qwen3"],
)
def test_small_decoders(make, dtype, device):
    model = make().to(device, dtype).eval()
    check(model, input_ids=small_models.tokens(device), use_cache=False)


def test_more_layers_need_no_more_kernels(device):
    def sources(layers):
        config = hf.LlamaConfig(**small_models.DECODER | {"num_hidden_layers": layers})
        model = hf.LlamaForCausalLM(config).to(device).eval()
        report = report_of(lambda x: model(x, use_cache=False)[0], small_models.tokens(device))
        return report["sources"]

    assert sources(12) == sources(3)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation(cache, device):
    model = small_models.llama().to(device).eval()
    prompt = small_models.tokens(device, 5)
    options = {"max_new_tokens": 6, "do_sample": False, "disable_compile": True}
    options |= {"cache_implementation": cache, "attention_mask": torch.ones_like(prompt)}
    want = model.generate(prompt, **options)
    model.forward = compiled(model.forward, fullgraph=False)
    assert torch.equal(model.generate(prompt, **options), want)


@pytest.mark.pretrained
def test_pretrained_bert(device):
    name = "google-bert/bert-base-uncased"
    sentences = ["The capital of France is [MASK], on the Seine.", "A rabbet is a groove."]
    inputs = hf.AutoTokenizer.from_pretrained(name)(sentences, padding=True, return_tensors="pt")
    check(hf.AutoModel.from_pretrained(name).to(device), **inputs.to(device))


@pytest.mark.pretrained
def test_pretrained_gpt2(device):
    name = "openai-community/gpt2"
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    model = hf.AutoModelForCausalLM.from_pretrained(name).to(device)
    inputs = tokenizer("The quickest way to multiply two matrices is", return_tensors="pt")
    inputs = inputs.to(device)
    check(model, input_ids=inputs.input_ids, use_cache=False)

    def text():
        return tokenizer.decode(model.generate(**inputs, max_new_tokens=16, do_sample=False)[0])

    want = text()
    model.forward = compiled(model.forward, fullgraph=False)
    assert text() == want
