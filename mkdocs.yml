site_name: fracax
theme:
  name: material
  font: false
nav:
  - index.md
  - Guides: [optimizers.md, solver.md, fitting.md, minimize.md, stepwise.md, swarm-loss.md, models.md, devices.md, examples.md, migrating.md]
  - Results: [bbob.md, fit-results.md, tuning.md, decisions.md, problems.md, papers.md, performance.md]
  - Reference: [api.md, algorithm.md, architecture.md]
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_signature_annotations: false
            heading_level: 3
validation:
  omitted_files: warn
  anchors: warn
