# Alerts for `sdflmq-pso serve --http`. docs/reference/metrics.md says what to do about each.
groups:
  - name: sdflmq-pso
    rules:
      # Two scheduled runs in a row made no version. A service without a schedule gets a week.
      - alert: SdflmqModelStale
        expr: |
          time() - sdflmq_newest_version_timestamp_seconds
            > (2.5 * sdflmq_schedule_interval_seconds or 0 * sdflmq_live_version + 7 * 86400)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No run has made a version for {{ $value | humanizeDuration }}."

      # Runs may finish and still lose every comparison.
      - alert: SdflmqLiveModelOld
        expr: time() - sdflmq_live_since_timestamp_seconds > 30 * 86400
        labels: {severity: info}
        annotations:
          summary: "The live version has not changed for {{ $value | humanizeDuration }}."

      - alert: SdflmqNoLiveModel
        expr: sdflmq_live_version == 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: No version has gone live.

      - alert: SdflmqClientMissing
        expr: sdflmq_client_present == 0 and ignoring (client) sdflmq_healthy == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The client {{ $labels.client }} is missing."

      - alert: SdflmqTooFewClients
        expr: sdflmq_clients_present < sdflmq_clients_needed and sdflmq_healthy == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Too few clients are present for a run: {{ $value }}."

      - alert: SdflmqClientBehind
        expr: |
          sdflmq_client_live_version != ignoring (client) group_left sdflmq_live_version
            and sdflmq_client_present == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The client {{ $labels.client }} holds version {{ $value }}, which is not the live one."

      # While the service is down, none of the rules above can fire.
      - alert: SdflmqServiceDown
        expr: up{job="sdflmq"} == 0 or sdflmq_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The service does not answer, or has lost its broker.
