#!/usr/bin/env bash
# Usage: run.sh NAME [OPTION...] -- COMMAND [ARGUMENT...]
# Start a command on every worker and return. It outlives the connection; logs.sh follows it.
# It runs in the workers' copy of the checkout, with JAXCAP_DISTRIBUTED=auto.
#
#   --cache=ADDRESS     the command's JAXCAP_CACHE, such as gs://BUCKET/cache
#   --env=NAME=VALUE    one more environment variable; repeatable

# shellcheck source=tpu_scripts/common.sh
source "$(dirname -- "$0")/common.sh"
parse "cache= env=+ --" "$@"
make_job

# Ask all before starting any: a job that starts on only some workers hangs.
on_workers all idle || die "nothing was started: every worker must be set up (setup.sh) and idle"
on_workers all start "${job[@]}"
