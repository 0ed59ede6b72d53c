"""Tests that are written in Python."""

def benday_pytest(name, srcs = None, data = [], args = [], size = "medium", **kwargs):
    """Runs pytest in the test environment, with `benday` importable.

    Args:
      name: Of the target. `--test_filter` is given to pytest as `-k`.
      srcs: The test files; by default NAME.py.
      data: Modules beside them that they import, and other files that they read.
      args: Further arguments for pytest.
      size: As for any test.
      **kwargs: Given to sh_test.
    """
    srcs = srcs or [name + ".py"]
    native.sh_test(
        name = name,
        srcs = [Label("//python:run_pytest.sh")],
        args = ["$(rootpath {})".format(src) for src in srcs] + args,
        data = srcs + data + [Label("//:pyproject.toml"), Label("//python")],
        size = size,
        **kwargs
    )
