"""Everything that an earlier release wrote, and that must go on opening. None of it is ever made again."""

from pathlib import Path

FORMAT_3, FORMAT_16, PLANS_1 = map(Path(__file__).with_name, ("format_3", "format_16", "plans_1"))
RELEASES = Path(__file__).with_name("releases")
VERSIONS = sorted(folder.name for folder in RELEASES.iterdir() if folder.is_dir())
