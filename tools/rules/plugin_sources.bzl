"""Collects the sources of plugins, for the test that they keep to the public interface."""

_SourcesInfo = provider("The C++ files of all plugins below a target.", fields = ["files"])

def _files(attributes):
    return [
        file
        for name in ["srcs", "hdrs", "textual_hdrs"]
        for target in getattr(attributes, name, [])
        for file in target.files.to_list()
        if file.is_source and file.extension in ["cc", "h"]
    ]

def _visit(target, ctx):
    below = getattr(ctx.rule.attr, "deps", []) + getattr(ctx.rule.attr, "srcs", [])
    is_core = target.label.package == "core"
    return [_SourcesInfo(files = depset(
        [] if is_core else _files(ctx.rule.attr),
        transitive = [each[_SourcesInfo].files for each in below if _SourcesInfo in each],
    ))]

_sources = aspect(implementation = _visit, attr_aspects = ["deps", "srcs"])

def _collect(ctx):
    files = depset(transitive = [plugin[_SourcesInfo].files for plugin in ctx.attr.plugins])
    return [DefaultInfo(files = files)]

plugin_sources = rule(
    doc = "The sources of `plugins` and of the libraries that they link, the core apart.",
    implementation = _collect,
    attrs = {"plugins": attr.label_list(aspects = [_sources])},
)
