workspace(name = "benday")

# A workspace of its own. Built from here, it reuses this one's outputs.
local_repository(
    name = "example_plugins",
    path = "examples/plugins",
)

load("//tools/rules:workspace.bzl", "benday_workspace")

benday_workspace()
