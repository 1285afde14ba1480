# The manual as a site: `make docs`. docs/site_pages.py adds the home page, the navigation and the API reference.
site_name: widemargin
site_dir: build/site
# Links name files, so that the site works straight from the disk.
use_directory_urls: false
hooks: [docs/site_pages.py]
exclude_docs: |
  *.py
  __pycache__/

# `--strict` makes each of these an error.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.indexes]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # Docstrings leave out what the signature or the name already says.
            docstring_options: {warnings: false}
            filters: ["!^_"]
            heading_level: 1
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
