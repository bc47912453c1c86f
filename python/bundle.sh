#!/bin/sh
# Copies a development build into one folder that works on another machine's PYTHONPATH.
#
#   python/bundle.sh BUILD_FOLDER DESTINATION
#
# The folder gets the package, its stripped module, its entry point and, in lib/, the shared
# libraries that the other machine may lack.
set -eu

if [ $# -ne 2 ]; then
  echo "usage: $0 BUILD_FOLDER DESTINATION" >&2
  exit 2
fi
built=$1/python
destination=$2

mkdir -p "$destination"
rm -rf "$destination/rabbet"
tar -C "$built" -c --dereference --exclude=__pycache__ rabbet "$(basename "$built"/rabbet-*.dist-info)" |
  tar -C "$destination" -x
module=$(echo "$destination"/rabbet/_native.*.so)
strip --strip-unneeded "$module"

mkdir "$destination/rabbet/lib"
ldd "$module" | awk '/libfmt|libsqlite3|libxxhash/ { print $3 }' |
  xargs -r cp -L -t "$destination/rabbet/lib"
