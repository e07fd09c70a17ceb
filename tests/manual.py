"""Following a page of the manual as its reader would, and comparing what is printed with what it shows."""

import io
import re
import runpy
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from marketdata_assets.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_BLOCK = re.compile(
    r"(?:([Ss]ave|Append)\sthis\s(?:as|to)\s`([^`]+)`:\n\n)?```(\w+)\n(.*?)```\n(?:\n```text\n(.*?)```\n)?",
    re.DOTALL,
)


class Block(NamedTuple):
    verb: str  # what the sentence before it says to do with it, if anything
    file: str
    language: str
    code: str
    output: str  # the `text` block after it


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(text, *languages):
    found = (Block(*groups) for groups in _BLOCK.findall(text))
    return [block for block in found if not languages or block.language in languages]


def follow(text):
    """Saves the page's files in the working folder, and runs its examples there. Gives how many it ran."""
    examples = 0
    for block in blocks(text):
        if block.file:
            with open(block.file, "a" if block.verb == "Append" else "w") as file:
                file.write(block.code)
        elif block.language in ("console", "python", "sql"):
            for printed, shown in _results(block):
                assert shows(shown, printed), f"The page shows:\n{shown}\nbut this was printed:\n{printed}"
                examples += 1
    return examples


def _results(block):
    if block.language == "python":
        yield _captured(lambda: exec(block.code, {})), block.output
    elif block.language == "sql":
        yield run(shlex.join(["marketdata", "sql", block.code])), block.output
    else:
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.code, re.MULTILINE):
            yield run(command), shown


def shows(shown, printed):
    """A line of `…` stands for any lines, and `…` within a line for any text. Spacing is not compared."""
    pattern = "".join(
        r"(?:.*\n)*" if line == "…" else re.escape(line).replace("…", ".*") + "\n" for line in _lines(shown)
    )
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in _lines(printed))))


def _lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def run(command):
    """What it prints. Ours and Python's run in this process, which saves seconds of imports for each."""
    program, *arguments = shlex.split(command)
    if program == "marketdata":
        with patch.object(sys, "argv", [program, *arguments]):
            return _captured(main)
    if program == "python":
        with patch.object(sys, "argv", arguments):
            return _captured(lambda: runpy.run_path(arguments[0], run_name="__main__"))
    return subprocess.check_output(command, shell=True, text=True)


def _captured(work):
    screen = io.TextIOWrapper(written := io.BytesIO(), "utf-8", write_through=True)
    with redirect_stdout(screen), redirect_stderr(screen), suppress(SystemExit):
        work()
    return written.getvalue().decode()
