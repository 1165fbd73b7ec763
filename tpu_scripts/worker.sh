# shellcheck shell=bash
# The workers' half of the scripts. setup.sh copies it to each home folder, and the others call it by ssh.
set -euo pipefail

root=$HOME/jaxcap-tpu
job=$root/job
mkdir -p "$job" "$root/source"
cd "$root/source"

die() { echo "$HOSTNAME: $*" >&2; exit 1; }

# The job holds this lock while it lives. Unlike a process number, a lock cannot outlast a reboot.
running() { ! flock --shared --nonblock "$job/lock" true; }

do_idle() { ! running || die "a job is running: wait for it, or run stop.sh"; }

do_install() {
  do_idle
  # Remove what the last archive brought, and no more: a job may have written runs/ here.
  [[ ! -f $root/files ]] || xargs -r -d '\n' rm -f -- <"$root/files"
  tar --quoting-style=literal -xvzf ~/jaxcap-source.tar.gz | sed '\|/$|d' >"$root/files"
  # The image's own Python is too old for JAX; uv fetches a newer one.
  local uv=$root/uv/bin/uv
  [[ -x $uv ]] || python3 -m pip install --quiet --target "$root/uv" uv
  [[ -x $root/venv/bin/python ]] || "$uv" venv --python 3.12 "$root/venv"
  "$uv" pip install --python "$root/venv/bin/python" --reinstall-package jaxcap '.[tpu]'
}

do_start() {
  # gcloud sends a command again when its connection drops, and that must not start a second job.
  ! running || return 0
  exec 9>"$job/lock"
  flock 9
  rm -f "$job/status" "$job/stopped"
  [[ ! -f $job/log ]] || mv "$job/log" "$job/previous.log"
  : >"$job/log"
  printf '%q ' "$@" >"$job/command"
  # The connection may hang up before setsid has taken effect.
  trap '' HUP
  # A session of its own outlives ssh. Its shell sits out SIGTERM, to record how the command took it.
  # shellcheck disable=SC2016  # that shell expands these
  PATH=$root/venv/bin:$PATH setsid bash -c 'trap : TERM; "${@:2}" 9>&-; echo $? >"$1"' \
    job "$job/status" "$@" </dev/null >>"$job/log" 2>&1 &
  echo $! >"$job/group"
  echo "$HOSTNAME: started"
}

# Prints the job's exit status or: running; other (it is not the command given); stopped (by stop.sh);
# lost (it vanished, as in a reboot); none.
do_status() {
  local word=none
  if running; then
    word=running
    [[ $(<"$job/command") == "$(printf '%q ' "$@")" ]] || word=other
  elif [[ -f $job/stopped ]]; then
    word=stopped
  elif [[ -s $job/status ]]; then
    word=$(<"$job/status")
  elif [[ -f $job/command ]]; then
    word=lost
  fi
  echo "job: $word"
}

do_stop() {
  local grace=$1 group
  running || return 0
  group=$(<"$job/group")
  touch "$job/stopped"
  kill -TERM -- "-$group" || :
  flock --shared --timeout "$grace" "$job/lock" true || kill -KILL -- "-$group" || :
  flock --shared "$job/lock" true
}

do_logs() {
  local mode=$1 lines=$2 workers=$3 mark='' follow=() status
  [[ -f $job/log ]] || die "no job has run here: start one with run.sh"
  [[ $workers != all ]] || mark="[$HOSTNAME] "
  if [[ $mode == follow ]] && running; then
    flock --shared "$job/lock" true &>/dev/null &
    follow=(--follow --sleep-interval=0.2 "--pid=$!")
  fi
  tail --lines="$lines" "${follow[@]}" "$job/log" | sed --unbuffered "s/^/$mark/"
  [[ $mode == follow ]] || return 0
  [[ -s $job/status ]] || die "the job was killed"
  status=$(<"$job/status")
  # gcloud takes 255 for a failure of ssh, and would try again.
  exit $((status == 255 ? 1 : status))
}

"do_$1" "${@:2}"
