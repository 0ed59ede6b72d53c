# Each folder is one plugin. docs/plugins.md walks through them, and a test of
# that page reads these two files.
exports_files([
    ".bazelrc",
    "WORKSPACE",
])
