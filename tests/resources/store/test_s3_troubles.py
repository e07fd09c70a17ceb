"""A bucket that refuses, fails or hangs."""

import socket
import uuid

import pytest

from marketdata_assets.api import PlanError
from replay.plans.plan_store import PlanStore
from resources.core import s3 as bounded
from resources.store.parquet import lake
from resources.store.parquet.lake import Lake, LakeError
from tests.resources.store.markets import records, steady, table, write


@pytest.fixture
def bucket(project, s3):
    s3.mkdir(name := uuid.uuid4().hex)
    project.configure(f'[storage]\nlake = "s3://{name}/lake"\nplans = "s3://{name}/plans"\n{table()}')
    return name


def test_a_wrong_secret_is_refused_and_not_shown(project, bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped-secret")
    write(project, steady())
    [failure] = project.load("f").failures
    assert "cannot be used" in failure.cause and "mistyped-secret" not in failure.cause


def test_a_bucket_that_hangs_is_waited_for_once_and_not_for_each_symbol(project, bucket, swift, monkeypatch):
    for symbol in "ABC":
        write(project, steady(), symbol=symbol)
    with monkeypatch.context() as patch, swift.trouble(bucket, "hangs") as struck:
        patch.setattr(bounded, "ANSWER_SECONDS", 3)
        failures = project.load("f").failures
        assert struck() < 3
    assert ["gave no answer in 3 s" in failure.cause for failure in failures] == [True] * 3
    lake._resting.clear()
    assert (project.load("f").failures, len(records(project))) == ([], 3 * 216)


def test_an_upload_that_stalls_ends(s3, monkeypatch):
    monkeypatch.setattr(bounded, "ANSWER_SECONDS", 1)
    monkeypatch.setattr(bounded, "_SLOWEST_UPLOAD", 10**9)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(LakeError, match="gave no answer"):
            Lake("s3://deaf").write("f", {"name": bytes(20_000_000)})


def test_a_server_that_is_down_is_not_taken_for_a_mistyped_bucket(project, bucket, swift, monkeypatch):
    monkeypatch.setattr(bounded, "ANSWER_SECONDS", 1)
    with swift.trouble(bucket, "hangs"), pytest.raises(PlanError, match="gave no answer in 1 s"):
        PlanStore(project.settings).ids()
