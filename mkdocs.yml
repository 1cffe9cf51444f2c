site_name: sdflmq-pso
# The site works from a folder, and loads nothing from the network.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  font: false
  features: [navigation.tabs, navigation.footer, content.code.copy]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
nav:
  - Home: index.md
  - Tutorials:
      - tutorials/sensors-to-alarms.md
      - tutorials/own-model.md
      - tutorials/simulation-study.md
  - Guides:
      - Sensors and tables:
          - guides/first-gateway.md
          - guides/gateways.md
          - guides/anomalies.md
          - guides/own-data.md
      - Training:
          - guides/models.md
          - guides/training.md
          - guides/tuning.md
          - guides/report.md
      - Running it for real:
          - guides/service.md
          - guides/deploy.md
          - guides/monitoring.md
          - guides/sites.md
          - guides/docker.md
      - Speed:
          - guides/networks.md
          - guides/codecs.md
          - guides/stragglers.md
      - Protection:
          - guides/security.md
          - guides/privacy.md
          - guides/robust.md
      - Research:
          - guides/simulate.md
          - guides/research.md
  - Explanations:
      - explanations/rounds.md
      - explanations/placement.md
      - explanations/race.md
      - explanations/faults.md
      - explanations/threats.md
      - explanations/papers.md
      - explanations/glossary.md
  - Reference:
      - Interfaces:
          - reference/commands.md
          - reference/settings.md
          - reference/python.md
          - reference/hooks.md
          - reference/interfaces.md
          - reference/tasks.md
          - reference/metrics.md
          - reference/troubleshooting.md
      - Details:
          - reference/service-clients.md
          - reference/readings.md
          - reference/table-formats.md
          - reference/simulation.md
          - reference/placement-simulator.md
          - reference/report.md
          - reference/privacy.md
          - reference/robust.md
          - reference/brokers.md
          - reference/access.md
      - Formats:
          - reference/run-folder.md
          - reference/service-folder.md
          - reference/protocol.md
          - reference/sealing.md
      - Figures:
          - reference/figures/method.md
          - reference/figures/networks.md
          - reference/figures/codecs.md
          - reference/figures/simulation.md
          - reference/figures/tasks.md
          - reference/figures/gateways.md
          - reference/figures/service-traffic.md
          - reference/figures/placement.md
          - reference/figures/tuning.md
          - reference/figures/stragglers.md
          - reference/figures/robust.md
          - reference/figures/privacy.md
          - reference/figures/scale.md
          - reference/figures/scaffold.md
          - reference/figures/corners.md
