"""An S3 server on loopback with dummy keys: SeaweedFS if `weed` is on the PATH, and otherwise moto."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import time

from pyarrow import fs

KEY, SECRET = "dummy-key-7f3a", "dummy-secret-91c4e2"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class S3Server:
    def __init__(self, folder):
        self.folder, self.keeps_data, ports = folder, bool(shutil.which("weed")), free_ports(8)
        self.endpoint = f"http://127.0.0.1:{ports[0]}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self._command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(ports[0])]
        if self.keeps_data:
            user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
            (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
            names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
            self._command = [
                *("weed", "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-master.telemetry=false"),
                *(f"-s3.config={folder / 's3.json'}", "-s3.port.iceberg=0", "-master.peers=none"),
                *("-master.volumeSizeLimitMB=256", "-volume.max=50", "-volume.preStopSeconds=0"),
                *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
            ]

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(self._command, cwd=self.folder, stdout=log, stderr=log)
        self.files = fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
            request_timeout=30,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )
        for _ in range(600):
            with contextlib.suppress(OSError):
                self.files.create_dir("bucket")
                with self.files.open_output_stream("bucket/ready") as file:
                    file.write(b"yes")
                return
            time.sleep(0.2)
        raise AssertionError((self.folder / "log").read_text()[-2000:])

    def stop(self):
        self._process.kill()
        self._process.wait()

    def upload(self, folder, key):
        for path in folder.rglob("*"):
            if path.is_file():
                with self.files.open_output_stream(f"bucket/{key}/{path.relative_to(folder)}", None) as file:
                    file.write(path.read_bytes())
