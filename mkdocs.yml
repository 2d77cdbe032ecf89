site_name: betahat
site_description: Regression modelling with R's formulas and R's numbers, fast.
strict: true
use_directory_urls: false # So that the pages also open from disk.
exclude_docs: |
  *.py
  __pycache__/

validation:
  invalid_links: true
  invalid_link_anchors: true

theme:
  font: false # The default fonts come from another site.
  icon:
    logo: material/chart-bell-curve-cumulative
  features: [content.code.copy, navigation.footer, search.highlight]
extra_css: [theme/manual.css]

markdown_extensions:
  - docs.theme.table_bars:TableBars
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # GitHub's anchors, so that one link serves in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search:
      separator: '[\s\-.,()=]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [griffe_inherited_docstrings, docs/theme/docstrings.py]
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              # `read` lists its **options by name.
              warn_missing_types: false
              warn_unknown_params: false
            line_length: 88
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_attribute_values: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Choosing a model: choosing.md
  - Coming from R: coming-from-r.md
  - Coming from statsmodels: coming-from-statsmodels.md
  - Data and formulas:
      - data.md
      - formulas.md
      - files.md
      - large-data.md
  - Models:
      - linear-models.md
      - glm.md
      - firth.md
      - categories.md
      - mixed.md
      - panels.md
      - gam.md
      - penalized.md
      - rq.md
      - nls.md
      - ksmooth.md
      - nnet.md
  - After the fit:
      - checks.md
      - tests.md
      - robust.md
      - effects.md
      - dependence.md
      - bootstrap.md
      - selection.md
  - Showing and keeping:
      - plots.md
      - tables.md
      - report.md
      - saving.md
  - Command line: command-line.md
  - scikit-learn: scikit-learn.md
  - API reference:
      - reference.md
      - reference/names.md
      - reference/models.md
      - reference/inference.md
      - reference/selection.md
      - reference/plots.md
      - reference/data.md
      - reference/fits.md
      - reference/results.md
      - reference/errors.md
  - How it works:
      - accuracy.md
      - performance.md
      - architecture.md
