"""Dagster's web server behind the guard. `up` runs this module, with a port and a workspace file."""

import os
import sys

import uvicorn

from marketdata_assets.operations.guard import Guard
from marketdata_assets.operations.supervisor import LOOPBACK, TOKEN_VARIABLE
from resources.dagster.internals.running import web_application

if __name__ == "__main__":
    port, token = int(sys.argv[1]), os.environ.pop(TOKEN_VARIABLE)
    with web_application(sys.argv[2]) as app:
        # At any lower level it would log addresses, and with them the token.
        uvicorn.run(
            Guard(app, token, port),
            host=LOOPBACK,
            port=port,
            log_level="warning",
            timeout_graceful_shutdown=3,
        )
