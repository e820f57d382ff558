# The site that `make docs` builds with Zensical. It loads nothing from other hosts.
site_name: feedline
docs_dir: build/pages # `python -m website` writes these.
site_dir: build/site
use_directory_urls: false # So that the pages also open straight from the disk.

theme:
  font: false # The theme's fonts come from another host.
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - attr_list
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {returns_multiple_items: false}
            docstring_section_style: list
            line_length: 80
            members: false # website/api.py lists them.
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_signature_annotations: false
            show_source: false

nav:
  - Home: index.md
  - Guide:
      - Start:
          - install.md
          - getting-started.md
          - migration.md
          - tf.md
          - order-of-stages.md
          - functions.md
          - errors.md
          - examples.md
      - Data:
          - files.md
          - tfrecord.md
          - file-sizes.md
          - text-and-json.md
          - tables.md
          - images.md
          - tfds.md
          - remote-files.md
          - command-line.md
      - Training:
          - frameworks.md
          - language-models.md
          - checkpoints.md
          - ranks.md
          - partitions.md
      - Speed:
          - performance.md
          - caching.md
          - scaling.md
  - Reference:
      - Overview: reference.md
      - api/datasets.md
      - api/sources.md
      - api/file-readers.md
      - api/transforming.md
      - api/ordering-and-ranks.md
      - api/batching.md
      - api/combining.md
      - api/speed-and-storage.md
      - api/iterators.md
      - api/loaders.md
      - api/reports.md
      - api/arrays.md
      - api/custom-formats.md
      - api/errors-and-warnings.md
      - api/fl-io.md
      - api/fl-image.md
      - api/fl-testing.md
  - Project:
      - benchmarks.md
      - limits.md
      - design.md
      - stored-formats.md
      - changelog.md
      - license.md
      - notice.md
