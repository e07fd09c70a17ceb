"""A provably complete market history in PostgreSQL. Programs import `marketdata_assets.api`."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path


def _claim(package: str) -> None:
    """Bind a sibling package by its path, so that a user's `resources.py` or `replay.py` cannot shadow it."""
    source = Path(__file__).parent.parent / package / "__init__.py"
    if getattr(sys.modules.get(package), "__file__", None) == str(source):
        return
    spec = spec_from_file_location(package, source)
    assert spec and spec.loader
    sys.modules[package] = module = module_from_spec(spec)
    spec.loader.exec_module(module)


for _package in ("resources", "dwd_assets", "replay"):
    _claim(_package)
