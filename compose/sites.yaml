# Three sites of three clients, each on a network of its own, and a hub:
#   docker compose -f compose/sites.yaml up --build
# Only a site's broker is on the hub's network too. The clients learn their site from it.
name: sdflmq-pso-sites

x-confined: &confined
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  pull_policy: never

x-site: &site
  <<: *confined
  image: sdflmq-pso-broker
  depends_on: [broker]
  volumes:
    - federation:/run/federation

x-client: &client
  <<: *confined
  image: sdflmq-pso-edge
  mem_limit: 256m
  depends_on:
    coordinator: {condition: service_healthy}
  volumes:
    - {type: bind, source: "${SDFLMQ_DATA:-/dev/null}", target: /data, read_only: true}

services:
  broker:
    extends: {file: ../compose.yaml, service: broker}
    networks: {default: {aliases: [hub]}}

  coordinator:
    extends: {file: ../compose.yaml, service: coordinator}
    command: [--min-clients, "9"]
    environment:
      SDFLMQ_CODEC: ${SDFLMQ_CODEC:-binary}

  north:
    <<: *site
    environment: {SITE: north}
    networks: {default: {}, north: {aliases: [broker]}}
  north-1:
    <<: *client
    networks: [north]
    command: [--name, north-1, --shard, 1/9]
    # One service builds the image for all nine.
    build:
      context: ..
      dockerfile: compose/Dockerfile.edge
      args:
        BASE: ${SDFLMQ_BASE:-python}:3.11-slim
  north-2: {<<: *client, networks: [north], command: [--name, north-2, --shard, 2/9]}
  north-3: {<<: *client, networks: [north], command: [--name, north-3, --shard, 3/9]}

  south:
    <<: *site
    environment: {SITE: south}
    networks: {default: {}, south: {aliases: [broker]}}
  south-1: {<<: *client, networks: [south], command: [--name, south-1, --shard, 4/9]}
  south-2: {<<: *client, networks: [south], command: [--name, south-2, --shard, 5/9]}
  south-3: {<<: *client, networks: [south], command: [--name, south-3, --shard, 6/9]}

  west:
    <<: *site
    environment: {SITE: west}
    networks: {default: {}, west: {aliases: [broker]}}
  west-1: {<<: *client, networks: [west], command: [--name, west-1, --shard, 7/9]}
  west-2: {<<: *client, networks: [west], command: [--name, west-2, --shard, 8/9]}
  west-3: {<<: *client, networks: [west], command: [--name, west-3, --shard, 9/9]}

networks:
  default: {internal: true}
  north: {internal: true}
  south: {internal: true}
  west: {internal: true}

volumes:
  federation:
