# shellcheck shell=bash
# Sourced by the other scripts: their options, their calls to gcloud and their quoting.
# shellcheck disable=SC2034  # the scripts that source this file read its variables

# No -u: the bash 3.2 of macOS takes an empty array for an unset one.
set -eo pipefail

here=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
name='' zone=$CLOUDSDK_COMPUTE_ZONE project='' dry_run=''
type='' runtime='' spot='' queued='' create_flag=() poll=60
cache='' env=() command=()

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
die() { say "$*"; exit 1; }
misuse() { say "$* (see --help)"; exit 2; }

# A script's help is the comment that it opens with.
usage() {
  sed -n '2,/^$/s/^# \{0,1\}//p' "$0"
  echo "  --zone=ZONE         the TPU's zone (default: \$CLOUDSDK_COMPUTE_ZONE)"
  echo "  --project=PROJECT   its project (default: gcloud's)"
  echo "  --dry-run           print the gcloud commands and run none"
  echo "  --help              print this text"
}

# parse OPTIONS ARGUMENT...: puts --some-option in $some_option and what follows -- in $command.
# OPTIONS lists what the script accepts: "switch", "value=", "repeatable=+", and "--" for a command.
parse() {
  local options=" $1 zone= project= dry-run " key variable
  shift
  while (($#)); do
    key=${1#--} && key=${key%%=*} && variable=${key//-/_}
    if [[ $1 == --help || $1 == -h ]]; then
      usage && exit
    elif [[ $1 == -- && $options == *" -- "* ]]; then
      command=("${@:2}") && break
    elif [[ $1 != -* && -z $name ]]; then
      name=$1
    elif [[ $1 == --*=?* && $options == *" $key=+ "* ]]; then
      eval "$variable+=(\"\${1#*=}\")"
    elif [[ $1 == --*=?* && $options == *" $key= "* ]]; then
      printf -v "$variable" %s "${1#*=}"
    elif [[ $1 == "--$key" && $options == *" $key "* ]]; then
      printf -v "$variable" 1
    elif [[ $1 == --* && $options == *" $key="* ]]; then
      misuse "write --$key=VALUE"
    else
      misuse "unexpected argument: $1"
    fi
    shift
  done
  [[ $name ]] || misuse "give the TPU's name"
  [[ $name =~ ^[[:alnum:]][[:alnum:]_-]*$ ]] || misuse "not a TPU's name: $name"
  [[ $zone ]] || misuse "give --zone=ZONE, or set CLOUDSDK_COMPUTE_ZONE"
  [[ $options != *" -- "* || ${#command[@]} -gt 0 ]] || misuse "give the command to run after --"
  [[ $poll =~ ^[0-9]+(\.[0-9]+)?$ ]] || misuse "--poll takes seconds, not $poll"
  [[ $dry_run ]] || type -P gcloud >/dev/null || die "gcloud is not on PATH: install the Google Cloud CLI"
  where=("--zone=$zone" ${project:+"--project=$project"})
}

whole_number() { [[ $2 =~ ^(0|[1-9][0-9]*)$ ]] || misuse "$1 takes a whole number, not $2"; }

# Prints its arguments as a line that a shell reads back as the same arguments.
quote() {
  local word line='' mark="'" escaped="'\"'\"'"
  for word; do
    [[ $word =~ ^[[:alnum:]_./:=,@+-]+$ ]] || word=$mark${word//$mark/$escaped}$mark
    line+=" $word"
  done
  printf '%s\n' "${line# }"
}

# On a pod, gcloud refuses to connect if ssh-agent holds other keys but not its own. With no agent it reads
# the key's file.
gcloud_key=$(awk '{ print $2 }' ~/.ssh/google_compute_engine.pub 2>/dev/null || true)
[[ $gcloud_key && $(ssh-add -L 2>/dev/null) == *"$gcloud_key"* ]] || unset SSH_AUTH_SOCK

tpus() {
  if [[ $dry_run ]]; then
    quote gcloud compute tpus "$@" "${where[@]}"
  else
    gcloud compute tpus "$@" "${where[@]}"
  fi
}

# state_of tpu-vm|queued-resources: prints the state, or nothing when there is no such resource.
# It lists, because "describe" fails alike for a missing TPU and for a lost connection.
state_of() {
  local field=state
  [[ $1 == tpu-vm ]] || field=state.state
  tpus "$1" list "--format=value(name.basename(),$field)" | awk -v name="$name" '$1 == name { print $2 }'
}

# over_ssh WORKERS LINE. Without the keep-alive, ssh would wait for ever on a worker that vanished.
over_ssh() { tpus tpu-vm ssh "$name" "--worker=$1" --ssh-flag=-oServerAliveInterval=30 "--command=$2"; }

# on_workers WORKERS ACTION ARGUMENT...: calls the copy of worker.sh that setup.sh left there.
on_workers() { over_ssh "$1" "$(quote bash jaxcap-worker.sh "${@:2}")"; }

# Runs another of these scripts on the same TPU.
script() { "$BASH" "$here/$1" "$name" "${where[@]}" ${dry_run:+--dry-run} "${@:2}"; }

choose_runtime() {
  [[ $type ]] || misuse "give --type=TYPE, such as v5litepod-8"
  [[ -z $runtime ]] || return 0
  case $type in
    v6e-*) runtime=v2-alpha-tpuv6e ;;
    v5p-*) runtime=v2-alpha-tpuv5 ;;
    v5litepod-*) runtime=v2-alpha-tpuv5-lite ;;
    v[234]-*) runtime=tpu-ubuntu2204-base ;;
    *) misuse "no runtime is known for $type: give --runtime=VERSION" ;;
  esac
}

# Sets $job to the command with its environment. The user's variables come last, so they win.
make_job() {
  local pair
  for pair in "${env[@]}"; do
    [[ $pair =~ ^[[:alpha:]_][[:alnum:]_]*= ]] || misuse "--env takes NAME=VALUE, not $pair"
  done
  job=(env JAXCAP_DISTRIBUTED=auto PYTHONUNBUFFERED=1 ${cache:+"JAXCAP_CACHE=$cache"}
    "${env[@]}" "${command[@]}")
}

# pack ARCHIVE: the working tree as it stands, less what git ignores.
pack() {
  local file
  [[ -e $here/../.git ]] || die "the scripts must be in a git checkout of jaxcap"
  git -C "$here/.." ls-files -z --cached --others --exclude-standard |
    while IFS= read -r -d '' file; do
      # git still lists a file that was deleted but not staged.
      if [[ -f $here/../$file ]]; then printf './%s\0' "$file"; fi
    done | COPYFILE_DISABLE=1 tar -czf "$1" -C "$here/.." --null -T -
}

make_temporary() {
  temporary=$(mktemp -d)
  trap 'rm -rf "$temporary"' EXIT
}
