#!/usr/bin/env bash
# Installs what building and running Rabbet need: system packages, and Python in .venv.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_packages.sh build-essential ccache cmake ninja-build libcli11-dev libdnnl-dev \
  libfmt-dev libsqlite3-dev libxxhash-dev nlohmann-json3-dev

if [[ ! -x .venv/bin/pip ]]; then
  # Without a GPU, conda-forge's PyTorch saves the gigabytes of CUDA libraries that pip's brings.
  if command -v micromamba >/dev/null && ! nvidia-smi --list-gpus >/dev/null 2>&1; then
    micromamba create --yes --quiet --prefix "$PWD/.venv" --override-channels --channel conda-forge \
      python=3.12 pytorch-cpu transformers pip
  else
    scripts/install_packages.sh python3-dev python3-venv
    /usr/bin/python3 -m venv .venv
  fi
fi

# pyproject.toml's build requirements. They stay installed so that a rebuild finds the same headers.
.venv/bin/python -m pip install --quiet 'scikit-build-core>=0.11' 'nanobind>=3.0'
