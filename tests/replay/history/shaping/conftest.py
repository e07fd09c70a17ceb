import pytest

from marketdata_assets.api import connect
from tests.builders import feed
from tests.small_files import load


@pytest.fixture
def tardis(project, samples, monkeypatch):
    """Real trades and quotes of one market, with both clocks, on each store and in many small tables."""
    monkeypatch.setattr("resources.postgres.copy_out.BLOCK_BYTES", 200_000)
    monkeypatch.setattr("resources.store.parquet.scan._ROWS_AT_ONCE", 3000)
    shared = {"symbols": ["BTCUSDT"], "start": "2020-02-22", "end": "2020-02-22", "max_silence": "off"}
    files = {kind: samples / f"tardis-{kind}" / f"{kind}.csv" for kind in ("trades", "quotes")}
    names = {f"{kind}_{store}": (kind, store) for kind in files for store in ("postgres", "parquet")}
    project.configure(
        "".join(feed(name, kind=k, store=s, path=str(files[k]), **shared) for name, (k, s) in names.items())
    )
    load(project, *names)
    return connect(project.file), files
