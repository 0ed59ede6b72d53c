exports_files([
    "architecture.md",
    "ops.md",
    "plugins.md",
])
