"""A real S3 server on loopback."""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

from support import REPO, free_port, serving

PROGRAM = REPO / "target/ci/garage/bin/garage"
KEY, SECRET = "GK" + "1" * 24, "2a" * 32

SETTINGS = """
metadata_dir = "{folder}/meta"
data_dir = "{folder}/data"
replication_factor = 1
rpc_bind_addr = "127.0.0.1:{rpc_port}"
rpc_secret = "{secret}"
[s3_api]
s3_region = "test-1"
api_bind_addr = "127.0.0.1:{port}"
"""


@contextlib.contextmanager
def bucket(folder: Path) -> Iterator[dict[str, str]]:
    """Gives the variables that lead hipwheel to the bucket `cache`."""
    port, settings = free_port(), folder / "garage.toml"
    folder.mkdir(parents=True, exist_ok=True)
    settings.write_text(SETTINGS.format(folder=folder, port=port, rpc_port=free_port(), secret="3b" * 32))

    def garage(*arguments: str) -> str:
        return subprocess.run(
            [PROGRAM, "-c", settings, *arguments], capture_output=True, text=True, check=True
        ).stdout

    with serving([PROGRAM, "-c", settings, "server"], port):
        garage("layout", "assign", "--zone=here", "--capacity=1G", garage("node", "id", "--quiet")[:16])
        garage("layout", "apply", "--version=1")
        garage("bucket", "create", "cache")
        garage("key", "import", "--yes", KEY, SECRET)
        garage("bucket", "allow", "--read", "--write", "cache", "--key", KEY)
        yield {
            "HIPWHEEL_REMOTE_CACHE": "s3://cache/a prefix",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_REGION": "test-1",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
