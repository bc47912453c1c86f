"""The manual's Python and shell examples run, and its links lead somewhere."""

import os
import pathlib
import re
import subprocess
import sys

import pytest
import torch

ROOT = pathlib.Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)

SHELL_EXAMPLE = re.compile(r"^```sh\n(.*?)^```", re.DOTALL | re.MULTILINE)
PROGRAMS = pathlib.Path(sys.executable).parent


def name_of(page):
    return page.name


@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=name_of)
def test_examples_run(page, tmp_path, monkeypatch):
    run_examples(page, tmp_path, monkeypatch)


def run_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "cache.clear()\n" in page.read_text():
        monkeypatch.setenv("RABBET_CACHE_DIR", str(tmp_path / "cache"))
    # What the pages take the reader to have already.
    names = {"torch": torch, "f": torch.sin, "model": torch.nn.ReLU(), "tokens": torch.randn(4, 8)}
    names["__name__"] = "__main__"
    for example in EXAMPLE.findall(page.read_text()):
        exec(compile(example, str(page), "exec"), names)
    assert torch.equal(names["model"](names["tokens"]), names["tokens"].relu())


def uses_of_the_command(page):
    examples = SHELL_EXAMPLE.findall(page.read_text())
    return "".join(example for example in examples if re.search("^rabbet ", example, re.MULTILINE))


@pytest.mark.skipif(not (PROGRAMS / "rabbet").exists(), reason="needs an installed package")
@pytest.mark.parametrize("page", [p for p in PAGES if uses_of_the_command(p)], ids=name_of)
def test_commands_run(page, tmp_path, monkeypatch):
    if "model.rbt" in uses_of_the_command(page):  # which the page's Python writes
        run_examples(page, tmp_path, monkeypatch)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "model.py").write_text(
        "import torch\ntorch.compile(torch.nn.GELU(), backend='rabbet')(torch.ones(8))"
    )
    path = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "RABBET_CACHE_DIR": str(tmp_path / "cache")}
    script = ["bash", "-exc", uses_of_the_command(page)]
    done = subprocess.run(script, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_make_targets_exist(page):
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:^|`)make ([a-z-]+)", page.read_text(), re.MULTILINE)) <= set(targets)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
        text = (page.parent / (file or page.name)).read_text().lower()
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", line).replace(" ", "-") for line in headings]
