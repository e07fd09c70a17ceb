"""OpenStack Swift with its S3 API, in one process on loopback. Debian's own Python runs this file.

It takes a folder, an access key and a secret, and prints its port. A file in `troubles`, named for a bucket,
says what befalls that bucket's requests.
"""

import json
import logging
import os
import random
import sys
from array import array
from pathlib import Path

import eventlet

eventlet.monkey_patch()

from swift.common import utils  # noqa: E402

FOLDER, KEY, SECRET = Path(sys.argv[1]), *sys.argv[2:]
(FOLDER / "swift.conf").write_text("[swift-hash]\nswift_hash_path_suffix = tests\n")
utils.set_swift_dir(str(FOLDER))
utils.ThreadSafeSysLogHandler = lambda **_: logging.StreamHandler()  # or else it writes to the system's log

from eventlet import wsgi  # noqa: E402
from swift.account.server import AccountController  # noqa: E402
from swift.common.ring import RingData  # noqa: E402
from swift.common.wsgi import SwiftHttpProtocol, loadapp  # noqa: E402
from swift.container.server import ContainerController  # noqa: E402
from swift.obj.server import ObjectController  # noqa: E402

PROXY = f"""
[DEFAULT]
swift_dir = {FOLDER}
log_level = ERROR
[pipeline:main]
pipeline = s3api tempauth bulk slo proxy-server
[app:proxy-server]
use = egg:swift#proxy
account_autocreate = true
node_timeout = 300
conn_timeout = 300
[filter:s3api]
use = egg:swift#s3api
[filter:tempauth]
use = egg:swift#tempauth
user_{KEY.replace(":", "_")} = {SECRET} .admin
[filter:bulk]
use = egg:swift#bulk
[filter:slo]
use = egg:swift#slo
"""


class NoCache:
    """In place of memcached, which Swift can do without but insists on."""

    def __getattr__(self, _):
        return lambda *_, **__: None


def serve(handler):
    listener = eventlet.listen(("127.0.0.1", 0))
    options = {"protocol": SwiftHttpProtocol, "log_output": False, "capitalize_response_headers": False}
    eventlet.spawn(wsgi.server, listener, handler, **options)
    return listener.getsockname()[1]


def trouble_of(request):
    try:
        return json.loads((FOLDER / "troubles" / request["PATH_INFO"].split("/")[1]).read_text())
    except OSError:
        return None


def application(request, respond):
    request["swift.cache"] = NoCache()
    if request["REQUEST_METHOD"] != "HEAD":
        return troubled(request, respond)

    def with_length(status, headers, *_):  # eventlet would end a refusal's headers with an empty chunk
        respond(status, headers if status.startswith("2") else [("Content-Length", "0")])

    b"".join(troubled(request, with_length))
    return []


def troubled(request, respond):
    trouble = trouble_of(request)
    if not trouble or random.random() >= trouble["share"]:
        return proxy(request, respond)
    with (FOLDER / "troubles" / f"{request['PATH_INFO'].split('/')[1]}.struck").open("a") as count:
        count.write(".")
    if trouble["kind"] == "cuts_answers":
        return cut(proxy(request, respond))
    if trouble["kind"] == "loses_answers":  # the work is done, and the client is told that it was not
        b"".join(proxy(request, lambda *_: None))
    while trouble["kind"] == "hangs" and trouble_of(request):
        eventlet.sleep(0.2)
    respond("500 Internal Server Error", [("Content-Type", "application/xml")])
    return [b"<Error><Code>InternalError</Code><Message>An internal error.</Message></Error>"]


def cut(answer):
    if content := b"".join(answer):
        yield content[: len(content) // 2]
        raise ConnectionAbortedError


(FOLDER / "disks" / "one").mkdir(parents=True)
settings = {
    "devices": f"{FOLDER}/disks",
    "mount_check": "false",
    "swift_dir": str(FOLDER),
    "log_level": "ERROR",
}
settings |= {
    "fallocate_reserve": "0",
    "node_timeout": "300",
    "conn_timeout": "300",
    "container_update_timeout": "300",
}
controllers = {"account": AccountController, "container": ContainerController, "object": ObjectController}
for name, controller in controllers.items():
    disk = {
        "id": 0,
        "region": 1,
        "zone": 1,
        "ip": "127.0.0.1",
        "port": serve(controller(settings)),
        "device": "one",
    }
    RingData([array("H", [0, 0])], [disk], 31).save(f"{FOLDER}/{name}.ring.gz")
(FOLDER / "proxy.conf").write_text(PROXY)
proxy = loadapp(f"{FOLDER}/proxy.conf")
print(serve(application), flush=True)
eventlet.hubs.trampoline(sys.stdin, read=True)  # it ends with whoever started it
os._exit(0)
