"""PyTorch's own operator samples. A seeded slice runs by default, and all with --all-samples."""

import pathlib
import random

import pytest
import torch

from comparison import assert_matches_eager
from opinfo_samples import bfloat16_gradients, check, gradients, results

pytest.importorskip("expecttest", reason="PyTorch's test database imports it")
pytestmark = pytest.mark.filterwarnings("ignore")

# In the order in which a full run takes them.
KINDS = {
    "float32": (results, torch.float32),
    "gradients": (gradients, torch.float32),
    "bfloat16": (results, torch.bfloat16),
    "int64": (results, torch.int64),
    "bool": (results, torch.bool),
    "strided": (results, torch.float32),
    "bfloat16_gradients": (bfloat16_gradients, torch.bfloat16),
}
SAMPLES_IN_SLICE = 2


def is_supported(info, kind):
    outcome, dtype = KINDS[kind]
    if outcome is not results:
        return info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    # An as_strided sample counts on its input's layout.
    return dtype in info.supported_dtypes("cpu") and not (
        kind == "strided" and "as_strided" in info.name
    )


def pytest_generate_tests(metafunc):
    if "info" not in metafunc.fixturenames:
        return
    from torch.testing._internal.common_methods_invocations import op_db

    pairs = [(kind, info) for kind in KINDS for info in op_db if is_supported(info, kind)]
    if not (metafunc.config.getoption("--all-samples") or metafunc.config.getoption("--samples")):
        pairs = random.Random(0).sample(pairs, metafunc.config.getoption("--slice"))
    ids = [f"{kind}-{info.full_name}" for kind, info in pairs]
    metafunc.parametrize(("kind", "info"), pairs, ids=ids)


class Ledger:
    """A line for each sample that has passed, so that a long run can be taken up again."""

    def __init__(self, path):
        self.path = path and pathlib.Path(path)
        lines = self.path.read_text().splitlines() if path and self.path.exists() else []
        self.passed = {line.rpartition(" ")[0] for line in lines}

    def add(self, sample, verdict):
        if self.path:
            with self.path.open("a") as file:
                file.write(f"{sample} {verdict}\n")


@pytest.fixture(scope="module")
def ledger(request):
    return Ledger(request.config.getoption("--ledger"))


def spread_out(x):
    """With gaps between its elements, unless it is sparse or no tensor."""
    from torch.testing._internal.common_utils import noncontiguous_like

    return noncontiguous_like(x) if torch.is_tensor(x) and x.layout == torch.strided else x


def test_samples(kind, info, device, ledger, request):
    outcome, dtype = KINDS[kind]
    if dtype not in info.supported_dtypes(device):
        pytest.skip(f"eager has no {info.name} for {dtype}")
    # `sample_inputs` would also search the call stack, which takes longer than a sample does.
    samples = list(enumerate(info.sample_inputs_func(info, device, dtype, outcome is not results)))
    random.Random(0).shuffle(samples)
    if not request.config.getoption("--all-samples"):
        samples = samples[: request.config.getoption("--samples") or SAMPLES_IN_SLICE]
    failures = []
    for number, sample in samples:
        name = f"{device} {kind} {info.full_name} {number}"
        if name in ledger.passed:
            continue
        try:
            given = sample.transform(spread_out) if kind == "strided" else sample
            ledger.add(name, check(outcome, info, given, dtype))
        except Exception as error:
            error.add_note(f"sample {number}: {sample.summary()}")
            failures.append(error)
    if failures:
        failures[0].add_note(f"{len(failures)} of {len(samples)} samples fail")
        raise failures[0]


def without_samples(x, i):
    """Operations that only tracing makes, or that the database has no entry for."""
    aten, row = torch.ops.aten, x[0]
    narrow = torch.ops.prims.convert_element_type(x, torch.bfloat16)
    results = [
        narrow.float(),
        aten.alias(x),
        aten.copy(x, row),
        aten.zero(x),
        i << 2,
        i >> i,
        aten.lift_fresh_copy(x),
        aten.unsafe_split_with_sizes(x, [1, 3]),
        aten._unsafe_index(x, [None, i]),
        aten._unsafe_index_put(x, [i], row),
        aten._native_batch_norm_legit_no_training(x, row, None, row, row.abs(), 0.1, 1e-5)[0],
    ]
    if x.is_cuda:
        results.append(torch.mm(narrow, narrow.t(), torch.float32))
        results.append(torch.bmm(narrow[None], narrow.t()[None], torch.float32))
    return results


def arguments_without_samples(device):
    return torch.randn(4, 8, device=device), torch.tensor([3, 0], device=device)


def test_operations_without_samples(device):
    assert_matches_eager(without_samples, *arguments_without_samples(device), strict=True)
