#!/usr/bin/env bash
# Installs what only the tests and the static checks need.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_packages.sh clang-tidy git graphviz libgmock-dev libgtest-dev

# Each release of clang-format lays code out a little differently. New distributions lack this one.
scripts/install_packages.sh clang-format-14 ||
  .venv/bin/python -m pip install --quiet 'clang-format==14.*'

# The CUDA kernels are compiled in the tests even where there is no GPU to run them.
scripts/nvrtc_folder.sh >/dev/null ||
  .venv/bin/python -m pip install --quiet 'nvidia-cuda-nvrtc==13.0.*'
