# Provisions a client for each volume under /out/clients, and gives every volume its own identity.
set -e
sdflmq-pso provision /tmp/federation --host broker --broker-path /credentials $(ls /out/clients) >/dev/null
cd /out
for volume in broker coordinator clients/*; do
    find "$volume" -mindepth 1 -delete
    cp -R "/tmp/federation/$volume/." "$volume"
    chown -R 10001 "$volume"
done
