#!/usr/bin/env bash
# The program of //:demo. Bazel starts it among its runfiles, not where the user is.
set -euo pipefail

runfiles=$PWD
cd "${BUILD_WORKING_DIRECTORY:?run this with: tools/bazel run //:demo}"
exec "$runfiles/python/run_python.sh" "$runfiles/examples/digits.py" "$@"
