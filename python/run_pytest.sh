#!/usr/bin/env bash
# The program of a benday_pytest target.
set -euo pipefail

exec python/run_python.sh -B -m pytest -p no:cacheprovider --basetemp="$TEST_TMPDIR/pytest" \
  --junitxml="$XML_OUTPUT_FILE" ${TESTBRIDGE_TEST_ONLY:+-k "$TESTBRIDGE_TEST_ONLY"} "$@"
