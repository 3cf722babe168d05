title: Recurrent reinforcement learning
author: the rnnrl-lessons authors
copyright: "2026"
only_build_toc_files: true

# The chapters are committed with their outputs, and `pytest --nbval` keeps those true.
execute:
  execute_notebooks: "off"

# Without linkify, which takes a name such as ppo.py for an address.
parse:
  myst_enable_extensions: [dollarmath]

sphinx:
  extra_extensions: [sphinx.ext.autodoc, sphinx.ext.napoleon, sphinx.ext.viewcode]
  local_extensions: {site_hooks: _ext}
  config:
    html_static_path: [_style]
    html_css_files: [book.css]
    html_js_files: [[book.js, {defer: defer}]]
    templates_path: [_templates]
    copybutton_prompt_text: '>>> |\.\.\. '
    copybutton_prompt_is_regexp: true
    html_theme_options: {navbar_persistent: [], use_download_button: true}  # one search box
    html_math_renderer: mathml
    html_context: {default_mode: auto}
    myst_heading_anchors: 3
    myst_heading_slug_func: site_hooks.slug
    default_role: literal
    toc_object_entries_show_parents: hide
    autodoc_member_order: bysource
    autodoc_inherit_docstrings: false
    autodoc_typehints: none
    autodoc_preserve_defaults: true
    napoleon_use_ivar: true
