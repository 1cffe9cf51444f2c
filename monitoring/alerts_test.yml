# promtool test rules monitoring/alerts_test.yml
rule_files:
  - alerts.yml
evaluation_interval: 5m

tests:
  - name: a nightly service is stale after two failed nights, and one without a schedule after a week
    interval: 5m
    input_series:
      - {series: 'sdflmq_newest_version_timestamp_seconds{instance="nightly"}', values: 0x2100}
      - {series: 'sdflmq_schedule_interval_seconds{instance="nightly"}', values: 86400x2100}
      - {series: 'sdflmq_live_version{instance="nightly"}', values: 1x2100}
      - {series: 'sdflmq_newest_version_timestamp_seconds{instance="asked"}', values: 0x2100}
      - {series: 'sdflmq_live_version{instance="asked"}', values: 1x2100}
      - {series: 'sdflmq_newest_version_timestamp_seconds{instance="well"}', values: 0+300x2100}
      - {series: 'sdflmq_live_version{instance="well"}', values: 1x2100}
    alert_rule_test:
      - {eval_time: 2d, alertname: SdflmqModelStale}
      - eval_time: 3d
        alertname: SdflmqModelStale
        exp_alerts:
          - exp_labels: {instance: nightly, severity: warning}
            exp_annotations: {summary: No run has made a version for 3d 0h 0m 0s.}
      - eval_time: 7d1h
        alertname: SdflmqModelStale
        exp_alerts:
          - exp_labels: {instance: nightly, severity: warning}
            exp_annotations: {summary: No run has made a version for 7d 1h 0m 0s.}
          - exp_labels: {instance: asked, severity: warning}
            exp_annotations: {summary: No run has made a version for 7d 1h 0m 0s.}

  - name: a live version grows old, and a service has none
    interval: 5m
    input_series:
      - {series: 'sdflmq_live_since_timestamp_seconds{instance="old"}', values: -2588400x80}
      - {series: 'sdflmq_live_version{instance="old"}', values: 4x80}
      - {series: 'sdflmq_live_version{instance="new"}', values: 0x80}
    alert_rule_test:
      - {eval_time: 30m, alertname: SdflmqLiveModelOld}
      - eval_time: 2h
        alertname: SdflmqLiveModelOld
        exp_alerts:
          - exp_labels: {instance: old, severity: info}
            exp_annotations: {summary: The live version has not changed for 30d 1h 0m 0s.}
      - {eval_time: 5h, alertname: SdflmqNoLiveModel}
      - eval_time: 6h
        alertname: SdflmqNoLiveModel
        exp_alerts:
          - exp_labels: {instance: new, severity: warning}
            exp_annotations: {summary: No version has gone live.}

  - name: one client restarts, one stays away, and one keeps an old version
    interval: 5m
    input_series:
      - {series: sdflmq_healthy, values: 1x20}
      - {series: sdflmq_live_version, values: 2x20}
      - {series: 'sdflmq_client_present{client="lathe"}', values: 1 0 1x18}
      - {series: 'sdflmq_client_present{client="kiln"}', values: 1 0x19}
      - {series: 'sdflmq_client_present{client="press"}', values: 1x20}
      - {series: 'sdflmq_client_live_version{client="lathe"}', values: 1 1 2x18}
      - {series: 'sdflmq_client_live_version{client="kiln"}', values: 1x20}
      - {series: 'sdflmq_client_live_version{client="press"}', values: 1x20}
      - {series: sdflmq_clients_present, values: 3 1 2x18}
      - {series: sdflmq_clients_needed, values: 3x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: SdflmqClientMissing}
      - eval_time: 20m
        alertname: SdflmqClientMissing
        exp_alerts:
          - exp_labels: {client: kiln, severity: warning}
            exp_annotations: {summary: The client kiln is missing.}
      - eval_time: 20m
        alertname: SdflmqTooFewClients
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Too few clients are present for a run: 2."}
      - eval_time: 1h
        alertname: SdflmqClientBehind
        exp_alerts:
          - exp_labels: {client: press, severity: warning}
            exp_annotations: {summary: "The client press holds version 1, which is not the live one."}
      - {eval_time: 1h, alertname: SdflmqServiceDown}

  - name: a lost broker is one alert, and not one for each client
    interval: 5m
    input_series:
      - {series: 'up{job="sdflmq", instance="dead"}', values: 0x6}
      - {series: 'sdflmq_healthy{instance="alone"}', values: 0x6}
      - {series: 'sdflmq_client_present{instance="alone", client="kiln"}', values: 0x6}
    alert_rule_test:
      - {eval_time: 30m, alertname: SdflmqClientMissing}
      - eval_time: 30m
        alertname: SdflmqServiceDown
        exp_alerts:
          - exp_labels: {job: sdflmq, instance: dead, severity: critical}
            exp_annotations: {summary: "The service does not answer, or has lost its broker."}
          - exp_labels: {instance: alone, severity: critical}
            exp_annotations: {summary: "The service does not answer, or has lost its broker."}
