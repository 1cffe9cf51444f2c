# The federation of compose.yaml behind TLS, passwords and an ACL:
#   docker compose -f compose.yaml -f compose/secure.yaml up --build
# Each start makes a new CA and new identities. Each container sees its own, and the CA's key is thrown away.
x-client: &client
  entrypoint: [sh, -c, 'exec sh /client.sh "$$@" --broker mqtts://broker:8883', client]
  environment: {SDFLMQ_CREDENTIALS: /credentials}

services:
  provision:
    image: sdflmq-pso
    pull_policy: never
    # The script may have CRLF line ends.
    entrypoint: [sh, -c, 'tr -d "\r" </secure.sh >/tmp/secure.sh && exec sh /tmp/secure.sh']
    # New volumes belong to root.
    user: root
    cap_drop: [ALL]
    cap_add: [CHOWN, DAC_OVERRIDE]
    read_only: true
    tmpfs: [/tmp]
    network_mode: none
    healthcheck: {disable: true}
    volumes:
      - ./compose/secure.sh:/secure.sh:ro
      - broker:/out/broker
      - coordinator:/out/coordinator
      - site-01:/out/clients/site-01
      - site-02:/out/clients/site-02
      - site-03:/out/clients/site-03
      - site-04:/out/clients/site-04
      - site-05:/out/clients/site-05
      - site-06:/out/clients/site-06
      - site-07:/out/clients/site-07
      - site-08:/out/clients/site-08
      - site-09:/out/clients/site-09
      - site-10:/out/clients/site-10

  broker:
    depends_on:
      provision: {condition: service_completed_successfully}
    # The image's check connects without an identity.
    healthcheck: {disable: true}
    volumes:
      - ./compose/secure.conf:/mosquitto.conf:ro
      - broker:/credentials:ro

  coordinator:
    entrypoint: [sh, -c, 'exec sh /coordinator.sh "$$@" --broker mqtts://broker:8883', coordinator]
    environment: {SDFLMQ_CREDENTIALS: /credentials}
    volumes: ["coordinator:/credentials:ro"]

  site-01: {<<: *client, volumes: ["site-01:/credentials:ro"]}
  site-02: {<<: *client, volumes: ["site-02:/credentials:ro"]}
  site-03: {<<: *client, volumes: ["site-03:/credentials:ro"]}
  site-04: {<<: *client, volumes: ["site-04:/credentials:ro"]}
  site-05: {<<: *client, volumes: ["site-05:/credentials:ro"]}
  site-06: {<<: *client, volumes: ["site-06:/credentials:ro"]}
  site-07: {<<: *client, volumes: ["site-07:/credentials:ro"]}
  site-08: {<<: *client, volumes: ["site-08:/credentials:ro"]}
  site-09: {<<: *client, volumes: ["site-09:/credentials:ro"]}
  site-10: {<<: *client, volumes: ["site-10:/credentials:ro"]}

volumes:
  broker:
  coordinator:
  site-01:
  site-02:
  site-03:
  site-04:
  site-05:
  site-06:
  site-07:
  site-08:
  site-09:
  site-10:
