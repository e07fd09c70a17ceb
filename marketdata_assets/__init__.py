"""A provably complete market history in PostgreSQL. Programs import `marketdata_assets.api`."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

# Our sibling packages are bound by their paths, so that a user's `resources.py` cannot shadow one.
for _name in ("resources", "dwd_assets", "replay"):
    _source = Path(__file__).parent.parent / _name / "__init__.py"
    if (_module := sys.modules.get(_name)) is None:
        _spec = spec_from_file_location(_name, _source)
        assert _spec and _spec.loader
        sys.modules[_name] = _module = module_from_spec(_spec)
        _spec.loader.exec_module(_module)
    elif Path(getattr(_module, "__file__", None) or "").resolve() != _source.resolve():
        raise ImportError(
            f"marketdata-assets has a package named {_name}, and this program has imported {_module!r}. "
            f"Rename that one, or move it into a package of yours and import it as yourproject.{_name}."
        )
