# One federation: a broker, a coordinator and ten limited clients. docs/guides/docker.md lists the variables.
x-confined: &confined
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

x-client: &client
  <<: *confined
  pull_policy: never
  depends_on:
    coordinator: {condition: service_healthy}
  volumes:
    - {type: bind, source: "${SDFLMQ_DATA:-/dev/null}", target: /data, read_only: true}

services:
  broker:
    <<: *confined
    image: sdflmq-pso-broker
    build:
      context: .
      dockerfile: compose/Dockerfile.broker
      args:
        BASE: ${SDFLMQ_BASE:-eclipse-mosquitto:2.0}
    pull_policy: never
    volumes:
      - federation:/run/federation

  coordinator:
    <<: *confined
    image: sdflmq-pso
    build:
      context: .
      dockerfile: compose/Dockerfile
      args:
        BASE: ${SDFLMQ_BASE:-python:3.11-slim}
    pull_policy: never
    entrypoint: [sh, /coordinator.sh]
    command: [--min-clients, "10"]
    environment:
      SDFLMQ_TASK: ${SDFLMQ_TASK:-mlp}
      SDFLMQ_ROUNDS: ${SDFLMQ_ROUNDS:-15}
      SDFLMQ_PLACEMENT: ${SDFLMQ_PLACEMENT:-pso}
      SDFLMQ_CODEC: ${SDFLMQ_CODEC:-json}
      SDFLMQ_START_TIMEOUT: ${SDFLMQ_START_TIMEOUT:-300}
      SDFLMQ_DEPTH:
      SDFLMQ_WIDTH:
      SDFLMQ_TREE:
      SDFLMQ_SEED:
      SDFLMQ_PARAMS:
      SDFLMQ_QUORUM:
      SDFLMQ_ROUND_TIMEOUT:
      SDFLMQ_EVALUATE_EVERY:
    cap_add: [CHOWN]
    depends_on: [broker]
    healthcheck: {interval: 5s}
    volumes:
      - federation:/run/federation
      - ./runs:/runs
      - ./compose.yaml:/owner:ro

  site-01:
    <<: *client
    extends: {file: "compose/${SDFLMQ_FLEET:-default}.yaml", service: site-01}
    command: [--name, site-01, --shard, 1/10]

  site-02:
    <<: *client
    extends: {file: "compose/${SDFLMQ_FLEET:-default}.yaml", service: site-02}
    command: [--name, site-02, --shard, 2/10]

  site-03:
    <<: *client
    extends: {file: "compose/${SDFLMQ_FLEET:-default}.yaml", service: site-03}
    command: [--name, site-03, --shard, 3/10]

  site-04:
    <<: *client
    extends: {file: "compose/${SDFLMQ_FLEET:-default}.yaml", service: site-04}
    command: [--name, site-04, --shard, 4/10]

  site-05:
    <<: *client
    extends: {file: "compose/${SDFLMQ_FLEET:-default}.yaml", service: site-05}
    command: [--name, site-05, --shard, 5/10]

  site-06:
    <<: *client
    extends: {file: "compose/${SDFLMQ_FLEET:-default}.yaml", service: site-06}
    command: [--name, site-06, --shard, 6/10]

  site-07:
    <<: *client
    extends: {file: "compose/${SDFLMQ_FLEET:-default}.yaml", service: site-07}
    command: [--name, site-07, --shard, 7/10]

  site-08:
    <<: *client
    extends: {file: "compose/${SDFLMQ_FLEET:-default}.yaml", service: site-08}
    command: [--name, site-08, --shard, 8/10]

  site-09:
    <<: *client
    extends: {file: "compose/${SDFLMQ_FLEET:-default}.yaml", service: site-09}
    command: [--name, site-09, --shard, 9/10]

  site-10:
    <<: *client
    extends: {file: "compose/${SDFLMQ_FLEET:-default}.yaml", service: site-10}
    command: [--name, site-10, --shard, 10/10]

networks:
  default: {internal: true}

volumes:
  federation:
