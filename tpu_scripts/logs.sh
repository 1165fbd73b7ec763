#!/usr/bin/env bash
# Usage: logs.sh NAME [OPTION...]
# Follow the job's output until it ends, then exit with its status. Ctrl-C leaves the job running.
#
#   --worker=N          one worker alone (default: all, each line marked with its host)
#   --lines=N           how many earlier lines to print (default: 50)
#   --no-follow         print those and return

# shellcheck source=tpu_scripts/common.sh
source "$(dirname -- "$0")/common.sh"
worker=all lines=50 no_follow='' mode=follow
parse "worker= lines= no-follow" "$@"
[[ $worker == all ]] || whole_number --worker "$worker"
whole_number --lines "$lines"
[[ -z $no_follow ]] || mode=print

on_workers "$worker" logs "$mode" "$lines" "$worker"
