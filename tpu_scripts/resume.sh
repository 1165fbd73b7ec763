#!/usr/bin/env bash
# Usage: resume.sh NAME --type=TYPE --cache=gs://... [OPTION...] -- jaxcap train --workdir=gs://... ...
# Run a command to its end, creating and setting up the TPU again whenever it is pre-empted.
# If the job itself fails, stop with its exit status. Started again, it picks up its running job.
#
#   --type=TYPE, --runtime=VERSION, --spot, --queued, --create-flag=FLAG    as for create.sh
#   --cache=ADDRESS, --env=NAME=VALUE                                       as for run.sh
#   --delete            delete the TPU once the job has ended well
#   --max-restarts=N    give up after this many restarts (default: 100)
#   --poll=SECONDS      time between looks at the job (default: 60)

# shellcheck source=tpu_scripts/common.sh
source "$(dirname -- "$0")/common.sh"
delete='' max_restarts=100
parse "type= runtime= spot queued create-flag=+ cache= env=+ delete max-restarts= poll= --" "$@"
whole_number --max-restarts "$max_restarts"
choose_runtime
make_job

workdir='' previous=''
for word in "${command[@]}"; do
  [[ $word != --workdir=* ]] || workdir=${word#*=}
  [[ $previous != --workdir ]] || workdir=$word
  previous=$word
done
[[ $cache == gs://?* ]] || misuse "give --cache=gs://...: a pre-empted TPU loses its disks"
[[ $workdir == gs://?* ]] || misuse "give the command --workdir=gs://...: a pre-empted TPU loses its disks"

# Packed once, so that editing the checkout cannot change the code in the middle of a run.
make_temporary
pack "$temporary/source.tar.gz"

create() {
  script create.sh "--type=$type" "--runtime=$runtime" "--poll=$poll" ${spot:+--spot} ${queued:+--queued} \
    "${create_flag[@]/#/--create-flag=}"
}

recreate() {
  local request
  request=$(state_of queued-resources) || return
  case $request in
    CREATING | ACCEPTED | WAITING_FOR_RESOURCES | PROVISIONING) create ;;
    *) script delete.sh && create ;;
  esac
}

launch() {
  script setup.sh "--archive=$temporary/source.tar.gz" &&
    script run.sh "--cache=$cache" "${env[@]/#/--env=}" -- "${command[@]}"
}

# Prints one word for all the workers: gone, unknown, a word of worker.sh's, or an exit status.
observe() {
  local state ask reports word
  state=$(state_of tpu-vm) || state=unreadable
  case $state in
    '' | PREEMPTED | TERMINATED) echo gone && return ;;
    READY) ;;
    *) say "$name is $state" && echo unknown && return ;;
  esac
  # gcloud's remarks on each connection would drown ours. A worker not yet set up has no job.
  ask="test -f jaxcap-worker.sh || exec echo job: none; $(quote bash jaxcap-worker.sh status "${job[@]}")"
  if ! reports=$(over_ssh all "$ask" 2>"$temporary/errors"); then
    tail -n 3 "$temporary/errors" >&2
    echo unknown && return
  fi
  # Causes come before their effects: when one worker is interrupted, the others crash or hang.
  for word in other stopped none lost 143 2 '[1-9][0-9]*' running 0; do
    if word=$(grep -x -m 1 "job: $word" <<<"$reports"); then echo "${word#job: }" && return; fi
  done
  echo unknown
}

if [[ $dry_run ]]; then
  say "one round; a pre-emption repeats it"
  script delete.sh && create && launch
  exit
fi

starts=0 silent=0 following='' created='' last=''
while :; do
  seen=$(observe)
  [[ $seen == unknown ]] || silent=0
  case $following:$seen in
    *:unknown) ((++silent < 30)) || die "no answer from $name; it may still be running, and billed" ;;
    *:other) die "$name is running another command: wait for it, or run stop.sh" ;;
    *:running) following=1 ;;
    1:0) break ;;
    1:stopped) die "the job was stopped; $name is billed until delete.sh" ;;
    :* | 1:gone | 1:none | 1:lost | 1:143)
      ((starts++ <= max_restarts)) || die "giving up after $max_restarts restarts; delete.sh removes $name"
      [[ -z $following ]] || say "the job was interrupted: restart $((starts - 1)) of $max_restarts"
      following=''
      if [[ $seen == gone ]] && ! recreate; then
        # Flags that have worked once are right, so a later refusal is a shortage that may pass.
        [[ $created ]] || die "could not create $name"
      else
        created=1
        # Workers that were not interrupted may still be waiting for the one that was.
        [[ $seen == gone || $seen == none ]] || script stop.sh || :
        if launch; then
          following=1
        else
          sleep "$poll"
          [[ $(state_of tpu-vm) != READY ]] || die "could not start the job; $name is billed until delete.sh"
        fi
      fi
      ;;
    # A pre-emption can crash the job before the TPU's state shows it, so a failure must be seen twice.
    "1:$last")
      script logs.sh --no-follow || :
      script stop.sh || :
      say "the job failed with status $seen; $name is billed until delete.sh"
      exit "$seen"
      ;;
  esac
  last=$seen
  sleep "$poll"
done

say "the job ended well"
if [[ $delete ]]; then script delete.sh; else say "$name is billed until delete.sh"; fi
