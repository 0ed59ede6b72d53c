"""Calls the `benday` command in this process, which is far quicker than starting another."""

import json
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import NamedTuple

from benday._cli.main import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


def call(*arguments, stderr=StringIO):
    with redirect_stdout(StringIO()) as out, redirect_stderr(stderr()) as err:
        try:
            status = main([*map(str, arguments), "--threads=1"])
        except SystemExit as exit:
            status = exit.code
    return Result(status, out.getvalue(), err.getvalue())


def succeed(*arguments):
    result = call(*arguments)
    assert result.status == 0, result.err
    return result


def report(*arguments):
    return json.loads(succeed(*arguments, "--json").out)


def refusal(*arguments):
    """The one line that explains a failure, which must come before any training."""
    status, out, err = call(*arguments)
    assert status != 0
    assert not out
    assert "Traceback" not in err
    assert "unexpected" not in err
    assert "epoch 1/" not in err
    (message,) = [line for line in err.splitlines() if line.startswith("benday: ")]
    assert err.endswith(message + "\n")
    return message
