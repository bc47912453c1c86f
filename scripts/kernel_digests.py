"""Prints a digest of the machine code that a `rabbet` command generates for fixed programs.

    python scripts/kernel_digests.py old/bin/rabbet > before
    python scripts/kernel_digests.py build/dev/cli/rabbet | diff before -

A digest covers a kernel's instructions and constants and none of its names, so a change that only
moves or renames code leaves every line as it was. No GPU is needed. The CPU gets the programs in
f32.
"""

import argparse
import hashlib
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import ir_programs
from explain_command import explain_regions

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
TARGETS = ["cuda:sm_90a", "cpu"]
ELF_MAGIC = b"\x7fELF"
# CUDA's constant bank 4 is left out, since it has an entry for every named constant in the headers.
CODE_SECTIONS = (b".text", b".rodata", b".nv.constant2", b".nv.constant3")

# Between them: ping-pong and cooperative tiles, clusters, borrowed stages, every path of an access
# and every way to merge a group; few rows with and without split-K; each loop skeleton.
PROGRAMS = {
    "plain": ir_programs.plain(4096, 4096, 4096),
    "odd_n": ir_programs.residual(1000, 1001, 512),
    "bias_gelu": ir_programs.bias_gelu(8192, 3072, 768),
    "residual": ir_programs.residual(4096, 4096, 4096),
    "short_k_residual": ir_programs.residual(8192, 2048, 256),
    "gated": ir_programs.gated(2048, 4096, 1024),
    "row_softmax": ir_programs.row_softmax(4096, 1000, 512),
    "short_softmax": ir_programs.row_softmax(4096, 104, 512),
    "norm_and_rotation": ir_programs.norm_and_rotation(2048, 2048, 1024),
    "column_sums": ir_programs.column_sums(4096, 1024, 512),
    "centred_rows": ir_programs.centred_rows(2048, 1024, 512),
    "transposed_output": ir_programs.transposed_output(2048, 1024, 512),
    "gathered": ir_programs.gathered(1024, 512, 512),
    "few_rows_n_major": ir_programs.n_major(16, 2048, 8192),
    "few_rows_gated": ir_programs.gated(16, 8192, 2048),
    "few_rows_rotation": ir_programs.norm_and_rotation(4, 2048, 2048),
    "loop_rows": ir_programs.loop_softmax(2048, 32768, axis=1),
    "loop_columns": ir_programs.loop_softmax(4096, 4096, axis=0),
    "loop_transpose": ir_programs.loop_transpose(4096),
    "loop_pointwise": (EXAMPLES / "cache_update.rabbet").read_text(),
}


def sections(elf: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The name and the contents of each section of a little-endian 64-bit ELF file."""
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    entry_size, count, names_index = struct.unpack_from("<HHH", elf, 0x3A)
    headers = [struct.unpack_from("<I20xQQ", elf, table + i * entry_size) for i in range(count)]
    names = headers[names_index][1]
    for name, start, size in headers:
        yield elf[names + name : elf.index(0, names + name)], elf[start : start + size]


def digest(cache_entry: bytes) -> str:
    elf = cache_entry[cache_entry.index(ELF_MAGIC) :]
    code = sorted(contents for name, contents in sections(elf) if name.startswith(CODE_SECTIONS))
    return hashlib.sha256(b"".join(code)).hexdigest()[:16]


def describe(command: str, target: str, program: str) -> str:
    """The digests of the program's kernels, then the choices that they belong to."""
    with tempfile.TemporaryDirectory() as cache:
        regions = explain_regions(command, program, target=target, tune="off", cache=cache)
        entries = (
            path.read_bytes() for path in Path(cache, "kernels").rglob("*") if path.is_file()
        )
        digests = sorted(digest(entry) for entry in entries if ELF_MAGIC in entry)
    if not digests:
        sys.exit(f"{command} left no kernel in its cache")
    chosen = [one["name"] for region in regions for one in region["choices"] if one["chosen"]]
    return " ".join(digests + chosen)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", help="the rabbet command")
    parser.add_argument("--target", action="append", help=f"default: {' and '.join(TARGETS)}")
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, metavar="PROGRAM")
    options = parser.parse_args()
    for target in options.target or TARGETS:
        for name in options.only or PROGRAMS:
            program = PROGRAMS[name].replace("bf16", "f32") if target == "cpu" else PROGRAMS[name]
            print(target, name, describe(options.command, target, program), flush=True)


if __name__ == "__main__":
    main()
