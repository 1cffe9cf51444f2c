# The limits of the Flag-Swap paper, section IV-C. The small clients live by swapping.
# A name says nothing of its client's size. memswap_limit is memory plus swap.
x-large: &large
  image: sdflmq-pso
  cpus: 3
  mem_limit: 2g
  memswap_limit: 2g
x-medium: &medium
  image: sdflmq-pso
  cpus: 1
  mem_limit: 1g
  memswap_limit: 2g
x-small: &small
  image: sdflmq-pso
  cpus: 1
  mem_limit: 64m
  memswap_limit: 2112m

services:
  site-01: *small
  site-02: *small
  site-03: *small
  site-04: *medium
  site-05: *small
  site-06: *small
  site-07: *large
  site-08: *small
  site-09: *medium
  site-10: *small
