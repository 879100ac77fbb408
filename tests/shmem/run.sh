#!/bin/sh
# run.sh COMMAND PES PROGRAM: runs an OpenSHMEM program on a bus of its own.
TENSORBUS_DIR=$(mktemp -d /tmp/tensorbus-test-XXXXXX) || exit
export TENSORBUS_DIR
"$1" run -n "$2" "$3"
status=$?
"$1" stop >/dev/null
rm -r "$TENSORBUS_DIR"
exit $status
