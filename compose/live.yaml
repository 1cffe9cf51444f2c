# Three pumps, their gateways and a service, as in `make live`:
#   docker compose -f compose/live.yaml up --build
# The service's page is at http://127.0.0.1:9464. Each start is a fresh one, since the readings and the model are
# in /tmp. A real gateway needs a volume for its state, and a real service one for its folder.
name: sdflmq-pso-live

x-confined: &confined
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  pull_policy: never

x-party: &party
  <<: *confined
  image: sdflmq-pso
  entrypoint: [sdflmq-pso]
  depends_on: [broker]
  environment:
    SDFLMQ_BROKER: mqtt://broker:1883
    SDFLMQ_SENSORS: mqtt://broker:1883
    SDFLMQ_STATE: /tmp/state
    SDFLMQ_HTTP: 0.0.0.0:9464
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/healthz')"]

x-pumps: &pumps
  <<: *confined
  image: sdflmq-pso
  entrypoint: [python, /live.py]
  healthcheck: {disable: true}
  volumes: ["../examples/live.py:/live.py:ro"]

services:
  broker:
    <<: *confined
    image: sdflmq-pso-broker
    build:
      context: ..
      dockerfile: compose/Dockerfile.broker
      args:
        BASE: ${SDFLMQ_BASE:-eclipse-mosquitto:2.0}
    entrypoint: [mosquitto, -c, /mosquitto.conf]

  north:
    <<: *party
    command: [client, --name, north, --topic, plant/north]

  south:
    <<: *party
    command: [client, --name, south, --topic, plant/south]

  west:
    <<: *party
    command: [client, --name, west, --topic, plant/west]

  # Replays two days of readings, which the first version is trained on.
  past:
    <<: *pumps
    command: [past]
    depends_on: [north, south, west]

  service:
    <<: *party
    build:
      context: ..
      dockerfile: compose/Dockerfile
      args:
        BASE: ${SDFLMQ_BASE:-python:3.11-slim}
    command: >-
      serve --out /tmp/service --task csv --param kind=anomaly --param target=temperature
      --every 6h --min-clients 3 --rounds 5
    depends_on:
      past: {condition: service_completed_successfully}
    ports: ["127.0.0.1:${SDFLMQ_PAGE_PORT:-9464}:9464"]

  # Replays the readings with the fault, and prints the answers.
  present:
    <<: *pumps
    command: [present]
    depends_on: [service]
