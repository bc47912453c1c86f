import os

import pytest
import torch
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]

# These start processes, download models, or compile hundreds of kernels.
SLOW_FILES = {
    "test_attention_gradients.py",
    "test_distributed.py",
    "test_docs.py",
    "test_export.py",
    "test_export_models.py",
    "test_long_chains.py",
    "test_models.py",
    "test_opinfo.py",
    "test_serving.py",
    "test_sycl.py",
    "test_torchao.py",
    "test_warm_start.py",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name in SLOW_FILES or item.get_closest_marker("pretrained"):
            item.add_marker(pytest.mark.slow)


def pytest_addoption(parser):
    parser.addoption("--all-samples", action="store_true", help="every OpInfo sample, not a slice")
    parser.addoption("--samples", type=int, help="so many samples of every OpInfo entry")
    parser.addoption("--slice", type=int, default=60, help="so many OpInfo tests in the slice")
    parser.addoption("--ledger", help="a file of the OpInfo samples that have passed, to skip them")


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def one_thread():
    """So that a busy machine does not disturb the timings and leave choices open."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """Keeps the tests out of the user's own cache."""
    os.environ.setdefault("RABBET_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path_factory.mktemp("traces"))


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)
    # Past its limit Dynamo would run eager, and a comparison with eager would pass.
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        yield


@pytest.fixture(autouse=True)
def trace_lookups(monkeypatch):
    """Traces are saved but never found, since a cached one would pass over what a test patches."""
    monkeypatch.setattr(AOTAutogradCache, "_lookup", lambda *_: None)
