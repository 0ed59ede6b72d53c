exports_files([
    "ops.md",
    "plugins.md",
])
