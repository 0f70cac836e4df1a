site_name: fracax
theme:
  font: false
nav:
  - Overview: index.md
  - Guides: [solver.md, fitting.md, minimize.md, stepwise.md, optimizers.md, models.md, swarm-loss.md, devices.md, examples.md, migrating.md]
  - Notebooks:
      - notebooks/1-optimizers.md
      - notebooks/2-solver.md
      - notebooks/3-gan.md
      - notebooks/4-bert.md
      - notebooks/5-swarm-loss.md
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
