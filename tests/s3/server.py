"""A real S3-compatible server for the tests, whose buckets can be made to fail."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

KEY, SECRET = "tests:tests", "not-a-secret"
TROUBLES = ("fails", "hangs", "loses_answers", "cuts_answers")
ABSENT = (
    None
    if Path("/usr/lib/python3/dist-packages/swift").exists()
    else "Debian's python3-swift is not installed"
)


class Server:
    def __init__(self, folder, port):
        self.folder = folder
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }

    @contextmanager
    def trouble(self, bucket, kind, share=1.0):
        """For that share of the bucket's requests. Gives a function that counts those it has befallen."""
        file, struck, draft = (self.folder / "troubles" / f"{bucket}{end}" for end in ("", ".struck", ".new"))
        struck.write_text("")
        draft.write_text(json.dumps({"kind": kind, "share": share}))
        draft.rename(file)
        try:
            yield lambda: struck.stat().st_size
        finally:
            file.unlink()


@contextmanager
def swift():
    with tempfile.TemporaryDirectory(prefix="marketdata-s3-", dir="/tmp") as name:
        folder = Path(name)
        (folder / "troubles").mkdir()
        command = ["/usr/bin/python3", "-I", Path(__file__).with_name("swift_server.py"), folder, KEY, SECRET]
        with (
            (folder / "log").open("wb") as log,
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as process,
        ):
            try:
                port = process.stdout.readline()
                assert port, (folder / "log").read_text()
                yield Server(folder, int(port))
            finally:
                process.kill()
