# The manual as a site: `make docs`. Zensical reads this file.
site_name: wlstme
use_directory_urls: false
theme:
  font: false  # the pages ask no other server for anything
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
validation:
  invalid_links: true
  invalid_link_anchors: true
markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - Start: index.md
  - Tutorials:
      - tutorials/air-quality.md
      - tutorials/rivers.md
      - tutorials/own-model.md
      - tutorials/cluster.md
  - Data: [data.md, formats.md, grids.md, stores.md]
  - Models: [models.md, pretrained.md, baselines.md, own-models.md, lightning.md, tuning.md]
  - Results: [evaluation.md, warnings.md, comparison.md, reports.md]
  - Running: [operations.md, cluster.md, wandb.md]
  - Studies:
      - studies/index.md
      - studies/paper.md
      - studies/pollution.md
      - studies/temperature.md
      - studies/groundwater.md
      - studies/rivers.md
  - Reference:
      - config.md
      - ingest-options.md
      - reference/functions.md
      - reference/figures.md
      - reference/models.md
      - architecture.md
      - benchmarks.md
