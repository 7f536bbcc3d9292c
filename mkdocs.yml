site_name: gputree
theme: readthedocs
strict: true
validation: {omitted_files: warn, anchors: warn}
markdown_extensions: [tables]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # Docstrings are composed when gputree is imported.
            force_inspection: true
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            inherited_members: false
            members: false
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_signature: false
            show_source: false
nav:
  - index.md
  - tutorial.md
  - recipes.md
  - Guide: [trees.md, ensembles.md, boosting.md, outputs.md, ranking.md, survival.md, explaining.md, deploying.md, files.md, large-tables.md, gpu.md]
  - Reference: [api.md, estimators.md, command-line.md, speed.md, model-file.md, glossary.md, changelog.md]
  - Project: [design.md, contributing.md]
