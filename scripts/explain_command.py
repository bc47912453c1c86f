"""Runs `rabbet explain` on IR text, with Rabbet's own kernels as the choices."""

import json
import os
import subprocess
from typing import Any


def explain_regions(
    command: str, program: str, *, target: str, tune: str, cache: str
) -> list[dict[str, Any]]:
    """The regions of the report. The kernels are left in the folder `cache`."""
    options = ["--target", target, "--tune", tune, "--choices", "template", "--json"]
    result = subprocess.run(
        [command, "explain", "-", *options],
        input=program,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"RABBET_CACHE_DIR": cache},
        check=True,
    )
    regions: list[dict[str, Any]] = json.loads(result.stdout)["regions"]
    return regions
