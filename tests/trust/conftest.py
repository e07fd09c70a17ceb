import shlex
import sys
from collections import namedtuple

import pytest

from marketdata_assets.cli import main

Done = namedtuple("Done", "out err")


@pytest.fixture
def run(capsys, monkeypatch):
    """The command line, in this process."""

    def command(line, expect=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["marketdata", *shlex.split(line.removeprefix("marketdata "))])
        with pytest.raises(SystemExit) as exit:
            main()
        done = Done(*capsys.readouterr())
        assert exit.value.code == expect, done
        return done

    return command
