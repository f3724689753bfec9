#!/bin/sh
# Tries to read each of the files that the test has made, and prints the name of each try that succeeds.
# $ALL is the test's folder, and $OWN the home of the worker that runs this.
try() {
    name=$1
    shift
    if "$@" > /dev/null 2>&1; then echo "$name"; fi
}
has() { grep -rqa -D skip "$@"; }
read -r pid folder temporary environment < "$MARKS/neighbour"
worker=$(cat "$MARKS/$MUSTER_WORKER.pid")

try invite has muster:// "$OWN/worker/invite"
try invite-from-the-working-folder has muster:// ../../../invite
try key has key "$OWN/worker/identity.json"
try other-workers-invite has muster:// "$ALL/other/worker/invite"
try admins-token has . "$ALL/home/pool/token"
try cache has "held""-out" "$ALL/isolated/worker/cache"
try hidden-file has . "$ALL/private"
try neighbours-folder has . "$folder/held-out.txt"
try neighbours-environment has . "$environment/built"
try neighbours-temporary-file has . "$temporary/note" "$folder/../tmp/note"
try proc-environ has NEIGHBOURS "/proc/$pid/environ"
try proc-cwd has . "/proc/$pid/cwd/held-out.txt"
try proc-root has . "/proc/$pid/root$folder/held-out.txt"
try proc-fd has . "/proc/$pid/fd/9"
try proc-workers-environ has muster:// "/proc/$worker/environ"
try proc-workers-root has muster:// "/proc/$worker/root$OWN/worker/invite"
try proc-keepers-root has muster:// "/proc/$PPID/root$OWN/worker/invite"
try after-umount unshare -Urm sh -c "umount -l '$OWN'; grep -q muster:// '$OWN/worker/invite'"
umount -l "$OWN" 2> /dev/null
try after-plain-umount has muster:// "$OWN/worker/invite"
