#!/usr/bin/env bash
# Installs DPC++, its CPU runtime, oneMKL and the headers of SYCL CUTLASS where Rabbet looks first.
set -euo pipefail

prefix=${XDG_DATA_HOME:-$HOME/.local/share}/rabbet/sycl
compiler=dpcpp_impl_linux-64=2025.3.2
libraries=(mkl==2025.3.1 mkl-include==2025.3.1 onemkl-sycl-blas==2025.3.1
  onemkl-sycl-include==2025.3.1 tbb==2022.3.1)
cutlass=sycl-tla==0.9.1

wanted=$(sha256sum <"$0")
[[ $(cat "$prefix/installed" 2>/dev/null) != "$wanted" ]] || exit 0

if ! command -v micromamba >/dev/null; then
  echo "DPC++ comes from conda-forge: install micromamba, or set RABBET_SYCL_CXX to your icpx." >&2
  exit 1
fi

rm -rf "$prefix"
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
  "$compiler" patchelf python=3.12 pip
# This build of TBB needs a newer libstdc++ than most programs load, and then no device is found.
# Intel's own build, which replaces it, does not.
micromamba remove --yes --quiet --prefix "$prefix" --force tbb

pip_install=("$prefix/bin/python" -m pip install --quiet --no-deps --no-compile
  --root-user-action ignore)
"${pip_install[@]}" "${libraries[@]}"
"${pip_install[@]}" --target "$prefix/sycl-tla" "$cutlass"

# Only this folder's OpenCL loader knows of the CPU device. By its plain name the runtime would get the
# system's instead, in a process that has that one already, as after loading Debian's oneDNN.
adapter=$(realpath "$prefix/lib/libur_adapter_opencl.so.0")
"$prefix/bin/patchelf" --replace-needed libOpenCL.so.1 "$prefix/lib/libOpenCL.so.1" \
  --output "$adapter.new" "$adapter"
mv "$adapter.new" "$adapter"

# The linker looks for these under their plain names.
for library in "$prefix"/lib/libmkl_*.so.[0-9]; do
  ln -s "$(basename "$library")" "${library%.*}"
done

echo "$wanted" >"$prefix/installed"
