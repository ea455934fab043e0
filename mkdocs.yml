site_name: walkaway
site_dir: build/site
use_directory_urls: false  # So that the site also opens from disk.
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another host.
hooks: [docs/tools/mkdocs_hooks.py]
exclude_docs: /tools/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
