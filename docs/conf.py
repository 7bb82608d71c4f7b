"""Sphinx's settings. The site documents the installed package, and runs its examples."""

import logging
from importlib.metadata import version as installed_version

project = "pysolvers"
release = installed_version(project)

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx_gallery.gen_gallery"]
exclude_patterns = ["_build", "examples"]
default_role = "py:obj"
myst_heading_anchors = 3

autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    # The MPI examples are shown but not run, because they need mpirun.
    "filename_pattern": r"[\\/](?!mpi_)\w+\.py$",
    "within_subsection_order": "FileNameSortKey",
    "capture_repr": (),
    "min_reported_time": float("inf"),
    "download_all_examples": False,
    "write_computation_times": False,
}

# The theme's dependencies turn on every logger, and scikit-fem's would bury the warnings.
logging.getLogger("skfem").setLevel(logging.WARNING)

html_theme = "furo"
html_title = f"{project} {release}"
html_theme_options = {"light_css_variables": {"code-font-size": "0.72rem"}}  # fits 100 columns
html_domain_indices = False
html_show_copyright = False
