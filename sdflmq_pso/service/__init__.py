"""A coordinator that stays: it trains on a schedule, and puts only better models live."""
