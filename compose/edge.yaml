# As the default fleet, but the small clients have 64 MB and train with NumPy.
# A name says nothing of its client's size. memswap_limit is memory plus swap.
x-large: &large
  image: sdflmq-pso
  cpus: 0.6
  mem_limit: 2g
  memswap_limit: 2g
x-medium: &medium
  image: sdflmq-pso
  cpus: 0.25
  mem_limit: 1g
  memswap_limit: 1g
x-small: &small
  image: sdflmq-pso-edge
  cpus: 0.1
  mem_limit: 64m
  memswap_limit: 64m

services:
  site-01:
    <<: *small
    # One service builds the image for all seven.
    build:
      context: ..
      dockerfile: compose/Dockerfile.edge
      args:
        BASE: ${SDFLMQ_BASE:-python}:3.11-slim
  site-02: *small
  site-03: *small
  site-04: *medium
  site-05: *small
  site-06: *small
  site-07: *large
  site-08: *small
  site-09: *medium
  site-10: *small
