"""Runs a package with the C++ program `rabbet`, in a process that has nothing else."""

import importlib.util
import os
import pathlib
import re
import subprocess

from safetensors.torch import load_file, save_file

import rabbet
from rabbet.options import nvidia_folders


def _program():
    """Where a build folder or else pip has it."""
    built = pathlib.Path(rabbet._native.__file__).parents[2] / "cli" / "rabbet"
    if built.is_file():
        return built
    return pathlib.Path(importlib.util.find_spec("rabbet_command").origin).parent / "rabbet"


def command(*words, **environment):
    """It finds no compiler, no cache and no other program."""
    kept = ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "TMPDIR")
    environment |= {name: os.environ[name] for name in kept if name in os.environ}
    environment |= dict.fromkeys(("PATH", "HOME", "CXX", "RABBET_CACHE_DIR"), "/dev/null/none")
    folders = [f"--library-folder={folder}" for folder in nvidia_folders()]
    return subprocess.run(
        [_program(), *folders, *words], env=environment, capture_output=True, text=True
    )


def run_alone(package, inputs):
    source, result = package.with_suffix(".in"), package.with_suffix(".out")
    save_file({name: tensor.cpu().contiguous() for name, tensor in inputs.items()}, source)
    done = command("run", package, "--inputs", source, "--outputs", result, LD_DEBUG="files")
    assert done.returncode == 0, done.stderr[-2000:]
    libraries = " ".join(re.findall(r"calling init: \S*/(\S+)", done.stderr))
    assert "libc.so" in libraries
    assert not re.search("lib(python|torch|c10|nvrtc|dnnl)", libraries)
    return {name: tensor.clone() for name, tensor in load_file(result).items()}
