# The coordinator's container holds this pipe open for as long as it lives. Reading it to its end therefore
# tells the broker when to stop, however the coordinator ended, and leaves nothing stale for the next run.
pipe=/run/federation/coordinator
mkfifo $pipe 2>/dev/null

# With SITE set, this is that site's broker.
{ cat /mosquitto.conf; [ -z "$SITE" ] || sed "s/SITE/$SITE/g" /site.conf; } >/tmp/mosquitto.conf

# broker/mosquitto.conf gives the reason for the variable.
MALLOC_TRIM_THRESHOLD_=67108864 mosquitto -c /tmp/mosquitto.conf &
broker=$!
trap 'kill $broker; exit' INT TERM
# The second lets the coordinator's last word reach the sites.
{ cat $pipe; sleep 1; kill $broker; } &
wait $broker
