"""Each program here imports this first, so that no backtester can reach for an exchange."""

import sys


def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise OSError(f"this test runs offline: {event}")


sys.addaudithook(refuse)
