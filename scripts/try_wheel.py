"""Installs a wheel in a new environment outside the checkout, and runs the demo and the command.

    python scripts/try_wheel.py dist/rabbet-*.whl

The environment has only PyTorch and what that requires. They are linked from the running Python's,
since downloading them would take gigabytes.
"""

import argparse
import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

from packaging.requirements import Requirement

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


def with_requirements(name: str) -> list[importlib.metadata.Distribution]:
    found = [Requirement(name)]
    for wanted in found:
        for needed in map(Requirement, importlib.metadata.requires(wanted.name) or []):
            extras = ({"extra": extra} for extra in ("", *wanted.extras))
            applies = needed.marker is None or any(map(needed.marker.evaluate, extras))
            if applies and needed not in found:
                found.append(needed)
    return [importlib.metadata.distribution(wanted.name) for wanted in found]


def link_pytorch(packages: Path) -> None:
    for distribution in with_requirements("torch"):
        for entry in {file.parts[0] for file in distribution.files or []} - {".."}:
            if not (packages / entry).is_symlink():
                (packages / entry).symlink_to(str(distribution.locate_file(entry)))


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_contents(packages: Path) -> None:
    for name in ("py.typed", "_native.pyi"):
        if not (packages / "rabbet" / name).exists():
            sys.exit(f"the wheel lacks {name}")
    binaries = [*packages.glob("rabbet/_native.*.so"), packages / "rabbet_command/rabbet"]
    for line in output_of("ldd", *binaries).splitlines():
        is_foreign = any(name in line for name in ("libfmt", "libsqlite", "libtorch", "libnvrtc"))
        if is_foreign and "rabbet.libs" not in line:
            sys.exit(f"the wheel needs a library that it does not carry: {line.strip()}")


def check_nvrtc(rabbet: Path, packages: Path) -> None:
    """Both halves of NVRTC must come from pip's package, though this machine may have a toolkit."""
    command = [str(rabbet), "emit", "--target", "cuda:sm_90a", "examples/reduction_chain.rabbet"]
    logged = os.environ | {"RABBET_LOG": "1"}
    run = subprocess.run(command, env=logged, capture_output=True, text=True)
    opened = [line for line in run.stderr.splitlines() if "opened" in line and "libnvrtc" in line]
    if run.returncode != 0 or [str(packages) in line for line in opened] != [True, True]:
        sys.exit(f"the command did not compile with the environment's NVRTC:\n{run.stderr}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wheel", type=Path)
    wheel = parser.parse_args().wheel.resolve()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.chdir(folder)
        os.environ.pop("PYTHONPATH", None)
        os.environ["RABBET_CACHE_DIR"] = str(folder / "cache")
        shutil.copytree(EXAMPLES, "examples")

        venv.create(folder / "env", symlinks=True)
        python, rabbet = folder / "env/bin/python", folder / "env/bin/rabbet"
        packages = Path(sysconfig.get_path("platlib", vars={"platbase": folder / "env"}))
        link_pytorch(packages)
        install = [sys.executable, "-m", "pip", "--python", str(python), "install"]
        output_of(*install, wheel)
        if not (packages / "nvidia").exists():  # a CUDA build of PyTorch would have brought it
            output_of(*install, "nvidia-cuda-nvrtc==13.0.*")

        check_contents(packages)
        check_nvrtc(rabbet, packages)
        if output_of(rabbet, "--version").split() != wheel.name.split("-")[:2]:
            sys.exit("CMakeLists.txt and pyproject.toml give different versions")
        print(output_of(rabbet, "doctor"))
        print(output_of(rabbet, "run", "--check", "--tune", "off", "examples/siblings.rabbet"))
        print(output_of(python, "examples/demo.py"))


if __name__ == "__main__":
    main()
