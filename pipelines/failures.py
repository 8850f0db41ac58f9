"""Carrying a worker's error back to the user. Runners change an error's type, but keep its text."""

import contextlib
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, unquote

from phistore.errors import DamagedError, PhistoreError

_MARK = re.compile(r"\[phistore:(\w+):([\w%.~-]+)\]")
_KINDS = (DamagedError, PhistoreError, OSError, ModuleNotFoundError)


@contextlib.contextmanager
def marked() -> Iterator[None]:
    """Errors that a user can act on leave with a mark that `recover` finds."""
    try:
        yield
    except _KINDS as error:
        kind = next(kind for kind in _KINDS if isinstance(error, kind))
        arguments: list[object] = [str(error)]
        if isinstance(error, OSError) and error.errno:
            arguments = [error.errno, error.strerror, error.filename and str(error.filename)]
        elif isinstance(error, ModuleNotFoundError):
            kind, arguments = PhistoreError, [f"A worker lacks {error.name}. Install phistore there, with its extras."]
        raise RuntimeError(f"{error} [phistore:{kind.__name__}:{quote(json.dumps(arguments), safe='')}]") from error


def recover(error: BaseException) -> Exception | None:
    match = _MARK.search(str(error))
    kinds = {kind.__name__: kind for kind in _KINDS}
    return kinds[match[1]](*json.loads(unquote(match[2]))) if match and match[1] in kinds else None
