"""Runs clang-tidy on every C++ source and kernel header, and remembers the files that passed.

    python scripts/tidy.py BUILD_FOLDER [FILE ...]

A file is checked again once it, a header that it includes, its flags or the checks have changed.
The verdicts are kept in the user's cache folder, so that a fresh clone finds them.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE_ROOTS = [ROOT / folder for folder in ("include", "src", "kernels", "tests", "python")]
VERDICTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rabbet-tidy"

KERNEL_FLAGS = ["-xc++", "-std=c++20", f"-I{ROOT / 'kernels'}", "-w"]
CPU_FLAGS = ["-march=skylake-avx512"] if os.uname().machine == "x86_64" else []
# Device code is read as plain C++. What then fails to parse is passed over: the tests compile it.
DEVICE_FLAGS = ["-ferror-limit=0", "-D__launch_bounds__(...)="] + [
    f"-D__{word}__=" for word in ("device", "global", "host", "shared", "grid_constant")
]
DEVICE_FLAGS += ["-D__forceinline__=inline"]
FINDING = re.compile(
    r": (?:warning|error): .*\[(?!clang-diagnostic-)[a-z]+-[^\]]+\]$", re.MULTILINE
)


def output_of(*command: str) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout


def with_headers(source: Path) -> list[Path]:
    """The file and the project's headers that it includes, directly or not."""
    found = [source]
    for path in found:
        for name in re.findall(r'^\s*#\s*include "(.+)"', path.read_text(), re.MULTILINE):
            for folder in (path.parent, *INCLUDE_ROOTS):
                header = (folder / name).resolve()
                if header.is_file() and header not in found:
                    found.append(header)
    return found


class Checker:
    def __init__(self, build: Path) -> None:
        self.build = build
        database = json.loads((build / "compile_commands.json").read_text())
        self.commands = {Path(entry["file"]): entry["command"] for entry in database}
        self.setup = output_of("clang-tidy", "--version")
        for name in output_of("git", "ls-files", "*.clang-tidy").splitlines():
            self.setup += (ROOT / name).read_text()

    def findings(self, source: Path) -> str:
        """What clang-tidy has to say against the file, if anything."""
        is_kernel = source.is_relative_to(ROOT / "kernels")
        is_device = is_kernel and not source.is_relative_to(ROOT / "kernels/cpu")
        arguments = ["-p", str(self.build), "--extra-arg=-w"]
        if is_kernel:
            arguments = ["--", *KERNEL_FLAGS, *(DEVICE_FLAGS if is_device else CPU_FLAGS)]
        elif source not in self.commands:  # the example and the fuzzer have builds of their own
            arguments = ["--", "-std=c++20", "-w", *(f"-I{folder}" for folder in INCLUDE_ROOTS)]

        verdict = VERDICTS / self.key(source, arguments)
        if verdict.exists():
            return ""
        command = ["clang-tidy", "--quiet", str(source), *arguments]
        run = subprocess.run(command, capture_output=True, text=True)
        only_parse_errors = is_device and run.returncode == 1 and not FINDING.search(run.stdout)
        if run.returncode != 0 and not only_parse_errors:
            return run.stdout + run.stderr
        verdict.touch()
        return ""

    def key(self, source: Path, arguments: list[str]) -> str:
        parts = [self.setup, str(source), *arguments, self.commands.get(source, "")]
        parts += [path.read_text() for path in with_headers(source)]
        return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("build", type=Path, help="a folder with compile_commands.json")
    parser.add_argument("files", type=Path, nargs="*", help="all, if none is given")
    arguments = parser.parse_args()

    tracked = output_of("git", "ls-files", "*.cpp", "kernels/*.h", "kernels/*.cuh").splitlines()
    sources = [path.resolve() for path in arguments.files] or [ROOT / name for name in tracked]
    checker = Checker(arguments.build.resolve())
    VERDICTS.mkdir(parents=True, exist_ok=True)
    failures = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for findings in filter(None, pool.map(checker.findings, sources)):
            print(findings, flush=True)
            failures += 1
    print(f"clang-tidy found faults in {failures} of {len(sources)} files")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
