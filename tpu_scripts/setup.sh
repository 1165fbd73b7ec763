#!/usr/bin/env bash
# Usage: setup.sh NAME [OPTION...]
# Copy this checkout to every worker and install it there, with the tpu extra, under Python 3.12.
# Uncommitted changes and new files go too, unless git ignores them. Run it again after an edit.
#
#   --archive=FILE      send this .tar.gz of a checkout instead

# shellcheck source=tpu_scripts/common.sh
source "$(dirname -- "$0")/common.sh"
archive=''
parse "archive=" "$@"
[[ -z $archive || -f $archive ]] || misuse "no such archive: $archive"

make_temporary
if [[ $archive ]]; then
  cp -- "$archive" "$temporary/jaxcap-source.tar.gz"
else
  pack "$temporary/jaxcap-source.tar.gz"
fi
cp "$here/worker.sh" "$temporary/jaxcap-worker.sh"
tpus tpu-vm scp "$temporary"/jaxcap-* "$name:" --worker=all
on_workers all install
