#!/usr/bin/env bash
# Prints the folder that holds NVRTC, from the CUDA toolkit or else from .venv. Fails if none does.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/.."

found=("${CUDA_HOME:-/usr/local/cuda}"/lib64/libnvrtc.so.1[23]
  "$PWD"/.venv/lib/python3*/site-packages/nvidia/*/lib/libnvrtc.so.1[23])
((${#found[@]} > 0)) && dirname "${found[0]}"
