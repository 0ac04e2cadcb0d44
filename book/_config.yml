# Jupyter Book settings. The table of contents comes from templates/toc.yml.
title: Wafer quality
author: ""
copyright: ""

execute:
  execute_notebooks: "off"  # DVC has run them.

parse:
  myst_enable_extensions:
    - colon_fence
    - deflist
    - dollarmath

html:
  use_multitoc_numbering: false

latex:
  use_jupyterbook_latex: false

sphinx:
  recursive_update: true
  config:
    extensions:  # Jupyter Book's own list, less Thebe (a CDN) and others that go unused.
      - sphinx_comments  # Off, but Jupyter Book always configures it.
      - sphinx_copybutton
      - myst_nb
      - jupyter_book
      - sphinx_external_toc
      - sphinx_design
      - sphinx_book_theme
      - fabnb._project.site.extension
    language: en
    html_use_index: false
    html_math_renderer: mathml  # MathJax would come from a CDN.
    html_copy_source: false
    html_show_copyright: false
    html_show_search_summary: false  # Sphinx fetches them, which file:// forbids. See search.js.
    myst_heading_anchors: 3
    smartquotes: false  # Column names keep their own quotes and dashes.
    html_theme_options:
      navbar_persistent: []  # Or there are two search bars.
      use_download_button: false
      use_fullscreen_button: false
      footer_content_items: []
