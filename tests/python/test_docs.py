"""The manual's Python examples run, and its links lead somewhere."""

import pathlib
import re

import pytest
import torch

ROOT = pathlib.Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def name_of(page):
    return page.name


@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=name_of)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "cache.clear()\n" in page.read_text():
        monkeypatch.setenv("RABBET_CACHE_DIR", str(tmp_path / "cache"))
    # What the pages take the reader to have already.
    names = {"torch": torch, "f": torch.sin, "model": torch.nn.ReLU(), "tokens": torch.randn(4, 8)}
    names["__name__"] = "__main__"
    for example in EXAMPLE.findall(page.read_text()):
        exec(compile(example, str(page), "exec"), names)
    assert torch.equal(names["model"](names["tokens"]), names["tokens"].relu())


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
