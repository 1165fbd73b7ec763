#!/usr/bin/env bash
# Usage: stop.sh NAME [OPTION...]
# Send SIGTERM to the job on every worker, so that it saves, and wait for it to end. The TPU stays.
#
#   --grace=SECONDS     time to wait before killing it (default: 300)

# shellcheck source=tpu_scripts/common.sh
source "$(dirname -- "$0")/common.sh"
grace=300
parse "grace=" "$@"
whole_number --grace "$grace"

on_workers all stop "$grace"
