# The coordinator's container holds this pipe open for as long as it lives. Reading it to its end therefore
# tells the broker when to stop, however the coordinator ended, and leaves nothing stale for the next run.
pipe=/run/federation/coordinator
mkfifo $pipe 2>/dev/null

# broker/mosquitto.conf gives the reason for the variable.
MALLOC_TRIM_THRESHOLD_=67108864 mosquitto -c /mosquitto.conf &
broker=$!
trap 'kill $broker; exit' INT TERM
{ cat $pipe; kill $broker; } &
wait $broker
