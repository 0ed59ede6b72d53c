#!/usr/bin/env bash
# Becomes the test environment's Python, with `benday` importable and on PATH.
set -euo pipefail

if [[ -d $0.runfiles ]]; then
  root=$(cd "$0.runfiles/benday" && pwd -P)
else
  root=$(cd "$(dirname "$0")/.." && pwd -P) # Among another target's runfiles.
fi
prefix=$("$root/tools/environment" test)
export PATH=$root/python/bin:$prefix/bin:$PATH
export PYTHONPATH=$root/python${PYTHONPATH:+:$PYTHONPATH}
exec "$prefix/bin/python" "$@"
