"""PopART's exceptions."""

import contextlib
import re
from collections.abc import Iterator

import benday
from popart import _quirks


class popart_exception(Exception):
    """A model, option or buffer was refused. The message is `args[0]`."""

    __module__ = "popart"


class popart_runtime_error(popart_exception):
    """A failure while a session runs."""

    __module__ = "popart"


class popart_internal_exception(popart_exception):
    """A fault in the library itself."""

    __module__ = "popart"


class OutOfMemoryException(popart_exception):
    """The model does not fit on the device."""

    __module__ = "popart"


class poplar_exception(Exception):
    """A failure of the device's own software. It is no `popart_exception`."""

    __module__ = "popart"


@contextlib.contextmanager
def translated(kind: type[popart_exception] = popart_exception) -> Iterator[None]:
    """Turns Benday's errors into PopART's. Use `with translated():` or `@translated()`."""
    try:
        yield
    except MemoryError as error:
        raise OutOfMemoryException(str(error)) from None
    except benday.Error as error:
        raise kind(_reworded(str(error))) from None


def _reworded(message: str) -> str:
    """Programs look for PopART's words for operands that do not go together."""
    if re.search(r"^Nll\b.*: (the )?label \d", message):
        return f"{message}. {_quirks.advice('ignores labels beyond the last class')}"
    if "do not broadcast" not in message and "but must have one type" not in message:
        return message
    node, _, cause = message.partition("': ")
    node = node.replace(" '", " ")
    return f"np broadcasting failed on 'Op {node}': {cause}" if cause else message
