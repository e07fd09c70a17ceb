"""The recorder's process, for one feed. It ends when its standard input closes, as when its parent dies."""

import asyncio
import os
import pickle
import signal
import sys
from contextlib import closing

from filelock import FileLock

from marketdata_assets.ingest.live.recorder import Recorder
from marketdata_assets.ingest.live.segments import recording_folder
from marketdata_assets.operations.webhook import WEBHOOK_VARIABLE, post
from resources.core.threads import in_background
from resources.postgres.database import Database
from resources.providers.registry import open_provider
from resources.store.ledger import now_ns


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # its parent stops it, and then stores its last messages
    # Not `sys.stdin`, whose lock a thread must not hold as Python exits.
    given = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
    sys.path.append(pickle.load(given))  # where a user's provider lies
    (settings, feed), parent = pickle.load(given), os.getppid()

    def say(text: str) -> None:
        print(f"{feed.name}: {text}", file=sys.stderr, flush=True)

    provider = open_provider(settings, Database(settings.home), feed, now_ns, shares_limits=False)
    folder, stream = recording_folder(settings.home, feed.name), provider.stream()

    def follow_edits() -> None:
        while True:  # until the input ends
            stream.feed = provider.feed = pickle.load(given)[1]

    with FileLock(folder / "recorder.lock"), closing(provider):
        asyncio.run(Recorder(stream, folder, say).run(in_background(follow_edits).done))
    if os.getppid() != parent and os.environ.get(WEBHOOK_VARIABLE):  # nothing else is left to tell of it
        post(
            [f"{settings.file}: {feed.name} is no longer recorded, as the command that did so was killed."],
            say,
        )


if __name__ == "__main__":
    main()
