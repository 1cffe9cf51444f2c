# /data is the null device unless the user gave a data folder or file.
if [ -d /data ] || [ -f /data ]; then set -- "$@" --data /data; fi
exec sdflmq-pso client --broker mqtt://broker:1883 --patience 30 "$@"
