"""The entry point: call the public function, print its result, and turn what a user can fix into one line."""

import contextlib
import errno
import gc
import json
import os
import sys
from typing import NoReturn

import phistore
from phistore.cli.parser import UsageError, parse
from phistore.cli.render import render
from phistore.errors import HandedOver, PhistoreError

_EXTRAS = {
    "pipelines": ("apache_beam", "zlib_ng"),
    "train": ("keras", "tensorflow", "tensorboard", "threadpoolctl"),
    "envs": ("ale_py", "gymnasium", "cv2", "scipy"),
    "jax": ("jax", "jaxlib"),
    "reverb": ("reverb",),
    "report": ("matplotlib", "jinja2"),
    "minari": ("minari", "h5py"),
}


def main() -> None:
    gc.set_threshold(50_000)  # TensorFlow and Beam import a million objects, which the default would scan over and over
    try:
        command, arguments, as_json = parse(sys.argv[1:])
        with contextlib.redirect_stdout(sys.stderr):  # whatever a library prints must not spoil the result
            result = getattr(phistore, command)(**arguments)
        print(json.dumps(result) if as_json else render(command, result), flush=True)
        if command == "compare" and result["failed"]:
            _fail(f"{result['failed']} cells failed. The same command tries them again.")
    except HandedOver as notice:
        print(json.dumps({"handed_over": str(notice)}) if as_json else notice)
    except UsageError as error:
        _fail(str(error), 2)
    except PhistoreError as error:
        _fail(str(error))
    except BrokenPipeError:
        os._exit(141)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        place = f"{error.filename}: " if error.filename else ""
        remedy = " Make room, and run the same command again to resume." if full else ""
        _fail(f"{place}{os.strerror(error.errno) if error.errno else error}.{remedy}")
    except ModuleNotFoundError as error:
        extra = next(
            (extra for extra, modules in _EXTRAS.items() if (error.name or "").partition(".")[0] in modules), None
        )
        if extra is None:
            raise
        _fail(f"This needs {error.name}. Install phistore again with the extra [{extra}], or with [all].")
    except KeyboardInterrupt:
        _fail("Interrupted. Run the same command again to resume.", 130)
    gc.freeze()  # nor are they scanned at exit


def _fail(message: str, code: int = 1) -> NoReturn:
    printable = "".join(char if char.isprintable() else repr(char)[1:-1] for char in message)
    print(f"phistore: {printable}", file=sys.stderr, flush=True)
    # Worker threads may be inside a long library call. What they leave half-written is never read.
    os._exit(code)
