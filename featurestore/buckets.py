"""Connections to S3 and Google Cloud Storage, and waiting out their outages."""

import errno
import functools
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from phistore.errors import PhistoreError
from phistore.progress import note

_T = TypeVar("_T")
PATIENCE_SECONDS = 300
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_PASSING = re.compile(
    "NETWORK_CONNECTION|REQUEST_TIMEOUT|INTERNAL_FAILURE|SERVICE_UNAVAILABLE|SLOW_DOWN|THROTTLING|NO_SUCH_UPLOAD"
    "|HTTP status (5|429)|InternalError|UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED"
)
_down_since: dict["Service", float | None] = {}
"""Has a key for each service that has answered this process. One that never has is misnamed, and is not waited for."""


@dataclass(frozen=True, order=True)
class Service:
    """Where a bucket is. It holds no credential, so it may be printed, and sent to workers."""

    scheme: str
    options: tuple[tuple[str, str], ...] = ()

    def ask(self, what: object, request: Callable[[Any], _T]) -> _T:
        """Call `request` with the pyarrow file system, again and again while the service is down."""
        filesystem = _connect(self, os.getpid(), *map(os.environ.get, (*_KEYS, "AWS_ENDPOINT_URL")))
        while True:
            try:
                answer = request(filesystem)
            except FileNotFoundError:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(what)) from None
            except OSError as error:
                if not _PASSING.search(str(error)):
                    raise OSError(f"{what}: {_without_keys(str(error))}") from None
                if not self._wait():
                    raise ConnectionError(f"{what} cannot be reached: {_without_keys(str(error))}") from None
            else:
                _down_since[self] = None
                return answer

    def _wait(self) -> bool:
        if self not in _down_since:
            return False
        since = _down_since[self]
        if since is None:
            since = _down_since[self] = time.monotonic()
            note(f"The {self.scheme}:// server does not answer; trying again for {PATIENCE_SECONDS} s.")
        if time.monotonic() > since + PATIENCE_SECONDS:
            return False
        time.sleep(1)
        return True


def _without_keys(text: str) -> str:
    for secret in filter(None, map(os.environ.get, _KEYS)):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return " ".join(text.split())


@functools.cache
def _connect(service: Service, process: int, *environment: str | None) -> Any:
    """`process` is part of the key, since a connection does not survive a fork."""
    from pyarrow import fs

    options: dict[str, Any] = dict(service.options)
    if service.scheme == "gs":
        # Google's tokens are never sent to another server.
        anonymous = options.pop("anonymous", "false") == "true" or "endpoint_override" in options
        if "region" in options:
            raise PhistoreError("A gs:// URL takes no region.")
        return fs.GcsFileSystem(anonymous=anonymous, retry_time_limit=timedelta(seconds=3), **options)
    key, secret, token, endpoint = environment
    if endpoint:
        options.setdefault("endpoint_override", endpoint)
    if options.pop("anonymous", "false") == "true":
        options["anonymous"] = True
    elif key and secret:
        options |= {"access_key": key, "secret_key": secret, "session_token": token}
    if options.keys() & {"anonymous", "access_key", "endpoint_override"}:
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")  # or the SDK asks EC2's address for keys
    options.setdefault("region", os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1")
    retries = fs.AwsStandardS3RetryStrategy(max_attempts=1)
    # With a delayed open, a small object is one request and not three.
    return fs.S3FileSystem(
        connect_timeout=5, request_timeout=30, retry_strategy=retries, allow_delayed_open=True, **options
    )
