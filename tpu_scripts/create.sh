#!/usr/bin/env bash
# Usage: create.sh NAME --type=TYPE [OPTION...]
# Create a TPU and wait until it is ready.
#
#   --type=TYPE         the accelerator type, such as v5litepod-8
#   --runtime=VERSION   the software version (default: the one for TYPE)
#   --spot              cheaper, but may be pre-empted at any time
#   --queued            wait in the queue for capacity, rather than fail without it
#   --create-flag=FLAG  one more flag for gcloud's create command; repeatable
#   --poll=SECONDS      time between looks at the queue (default: 60)

# shellcheck source=tpu_scripts/common.sh
source "$(dirname -- "$0")/common.sh"
parse "type= runtime= spot queued create-flag=+ poll=" "$@"
choose_runtime
flags=("--accelerator-type=$type" ${spot:+--spot} "${create_flag[@]}")

if [[ -z $queued ]]; then
  tpus tpu-vm create "$name" "--version=$runtime" "${flags[@]}"
  exit
fi

# A request from an earlier call keeps its place in the queue.
[[ $dry_run ]] || state=$(state_of queued-resources)
if [[ $state ]]; then
  say "$name is already requested: keeping that request, with its type and flags"
else
  tpus queued-resources create "$name" "--node-id=$name" "--runtime-version=$runtime" "${flags[@]}"
fi
[[ -z $dry_run ]] || exit 0

# The wait may last hours, so it outlives a few failed calls.
errors=0 previous=''
while :; do
  if state=$(state_of queued-resources); then
    case $state in
      ACTIVE) exit ;;
      '') die "the request for $name was deleted" ;;
      FAILED | SUSPEND*) die "the request for $name is $state and cannot recover: run delete.sh first" ;;
    esac
    [[ $state == "$previous" ]] || say "$name is $state"
    errors=0 previous=$state
  elif ((++errors == 10)); then
    die "cannot read the queue; the request for $name stays in it until delete.sh"
  fi
  sleep "$poll"
done
