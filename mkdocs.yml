site_name: sdflmq-pso
# The site works from a folder, and loads nothing from the network.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.footer, content.code.copy]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
