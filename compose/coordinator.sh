# Runs the coordinator in a folder under /runs, and gives that folder to the host's user, who owns /owner.
set -e

# Held open until this container ends; see broker.sh.
mkfifo /run/federation/coordinator 2>/dev/null || true
exec 9>/run/federation/coordinator

owner=$(stat -c %u:%g /owner)
out=/runs/${RUN_NAME:-$(date -u +%Y%m%d-%H%M%S)}

# runs/ is the host's user's, or root's where the engine had to create it, so it is borrowed for a moment.
in_runs() {
    hand-over "$(id -u)" /runs
    "$@"
    hand-over "$owner" /runs
}

[ -d "$out" ] || in_runs mkdir "$out"
# The host's user has the folder from the start, and so can read it even if this container is killed.
hand-over "$(id -u)" "$out"
chmod 770 "$out"
hand-over "${owner%:*}:$(id -g)" "$out"

set +e
sdflmq-pso coordinator --broker mqtt://broker:1883 --out "$out" "$@" &
coordinator=$!
trap 'kill $coordinator' INT TERM
# A trapped signal ends `wait` before the coordinator has saved its run.
while wait $coordinator; status=$?; kill -0 $coordinator 2>/dev/null; do :; done

hand-over "$(id -u)" "$out"
chmod -R go= "$out"
hand-over -R -h "$owner" "$out"
if [ -z "$RUN_NAME" ] && [ -z "$(ls -A "$out")" ]; then in_runs rmdir "$out"; fi
exit $status
