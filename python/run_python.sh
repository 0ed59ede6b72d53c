#!/usr/bin/env bash
# Becomes the test environment's Python, with `benday` importable, and it and
# `mpirun` on PATH.
set -euo pipefail

if [[ -d $0.runfiles ]]; then
  root=$(cd "$0.runfiles/benday" && pwd -P)
else
  root=$(cd "$(dirname "$0")/.." && pwd -P) # Among another target's runfiles.
fi
prefix=$("$root/tools/environment" test)
mpi=$("$root/tools/environment" mpi)
export PATH=$root/python/bin:$prefix/bin:$mpi/bin:$PATH
export PYTHONPATH=$root/python${PYTHONPATH:+:$PYTHONPATH}
exec "$prefix/bin/python" "$@"
