# Scrapes a service that was started with --http 127.0.0.1:9464. See docs/guides/monitoring.md.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: sdflmq
    static_configs:
      - targets: ["127.0.0.1:9464"]
