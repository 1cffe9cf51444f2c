# Runs the coordinator in a folder under /runs, and gives that folder to the host's user, who owns /owner.
set -e

# Held open until this container ends; see broker.sh.
mkfifo /run/federation/coordinator 2>/dev/null || true
exec 9>/run/federation/coordinator

owner=$(stat -c %u:%g /owner)
name=${RUN_NAME:-$(date -u +%Y%m%d-%H%M%S)}
out=/runs/$name
if [ ! -d "$out" ]; then
    # The engine creates a missing runs/ for root.
    hand-over "$(id -u)" /runs
    mkdir "$out"
    hand-over "$owner" /runs
fi
# The host's user has the folder from the start, and so can delete it even if this container is killed.
mode=$(stat -c %a "$out")
hand-over "$(id -u)" "$out"
chmod g+rwx "$out"
hand-over "${owner%:*}:$(id -g)" "$out"

set +e
sdflmq-pso coordinator --broker mqtt://broker:1883 --out "$out" "$@" &
coordinator=$!
trap 'kill $coordinator' INT TERM
# A trapped signal ends `wait` before the coordinator has saved its run.
while wait $coordinator; status=$?; kill -0 $coordinator 2>/dev/null; do :; done

hand-over "$(id -u)" "$out"
chmod "$mode" "$out"
hand-over -R -h "$owner" "$out"
exit $status
