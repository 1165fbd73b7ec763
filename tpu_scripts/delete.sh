#!/usr/bin/env bash
# Usage: delete.sh NAME [OPTION...]
# Delete a TPU, its disks and its queued request, without asking. Buckets are left alone.
#

# shellcheck source=tpu_scripts/common.sh
source "$(dirname -- "$0")/common.sh"
parse "" "$@"

# A dry run looks nothing up, so it prints both deletions.
request=$dry_run node=$dry_run

# The request goes first: it owns its TPU, and --force deletes the two together.
[[ $dry_run ]] || request=$(state_of queued-resources)
[[ -z $request ]] || tpus queued-resources delete "$name" --force --quiet
[[ $dry_run ]] || node=$(state_of tpu-vm)
[[ -z $node ]] || tpus tpu-vm delete "$name" --quiet
[[ $request$node ]] || say "nothing to delete: there is no $name in $zone"
