workspace(name = "benday")

local_repository(
    name = "rules_cc",
    path = "third_party/rules_cc",
)

load("//third_party:repositories.bzl", "benday_repositories")

benday_repositories()
