"""Plans on S3, with and without conditional writes."""

import threading
import uuid
from urllib.parse import parse_qs

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from marketdata_assets.api import DamagedPlanError, UsageError, open_plan
from replay.plans.plan_store import PlanStore
from resources.core.s3 import BoundedS3
from tests.replay.market import quote

either_server = pytest.mark.parametrize("s3", ["swift", "moto"], indirect=True)


@pytest.fixture
def shared(mixed, s3):
    mixed.bucket = uuid.uuid4().hex
    s3.mkdir(mixed.bucket)
    mixed.extra += f'\nplans = "s3://{mixed.bucket}/plans"'
    mixed.set()
    return mixed


@either_server
def test_a_plan_is_published_named_listed_and_played(shared):
    plan = shared.plan(name="day")
    plans = PlanStore(shared.project.settings)
    assert (plans.ids(), plans.names()) == ([plan.id], {"day": plan.id})
    assert len(list(shared.store.open_plan("day").events())) == 5
    with pytest.raises(UsageError, match="day is the name of plan"):
        shared.plan("bars", name="day")


@either_server
@pytest.mark.parametrize("finished", [True, False])
def test_a_second_machine_never_touches_what_the_first_has_published(
    shared, s3, monkeypatch, request, finished
):
    first = shared.plan("bars", "trades")
    files = {path: s3.cat_file(path) for path in s3.find(first.path)}
    [events, manifest] = sorted(files)
    if not finished:
        s3.rm_file(manifest)
    # The second looked before the first had published. It has a later as_of, and cuts its file otherwise.
    shared.load("quotes", [quote("10:00:10"), quote("11:00:00")])
    request.getfixturevalue("small_blocks")
    monkeypatch.setattr(PlanStore, "_is_sound", lambda *_: None)
    second = shared.plan("bars", "trades")
    second.verify()
    assert (second.id, second.as_of == first.as_of) == (first.id, finished)
    assert (s3.cat_file(events), s3.cat_file(manifest) == files[manifest]) == (files[events], finished)


def test_making_a_damaged_plan_again_mends_it(shared, s3):
    plan = shared.plan()
    s3.pipe_file(f"{plan.path}/events.parquet", b"PAR1")
    open_plan(shared.plan().path).verify()


def test_a_mistyped_bucket_is_an_error_and_is_not_created(mixed, s3):
    mixed.extra += '\nplans = "s3://mistyped/plans"'
    mixed.set()
    for use in (mixed.plan, PlanStore(mixed.project.settings).ids):
        with pytest.raises(UsageError, match="the bucket 'mistyped', which does not exist"):
            use()
    assert "mistyped" not in s3.ls("", refresh=True)


@pytest.fixture
def gateway(shared, monkeypatch):
    """In front of moto. `gateway.refuse` is given each request, and may answer it with a status and a code."""
    from moto.s3.models import s3_backends
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    moto = DomainDispatcherApplication(create_backend_app)

    def serve(request, start):
        if not (refusal := server.refuse(request)):
            return moto(request, start)
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        start(f"{refusal[0]} Refused", [("Content-Type", "application/xml")])
        body = f"<Error><Code>{refusal[1]}</Code><Message>Refused</Message></Error>"
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body.encode()]

    server = make_server("127.0.0.1", 0, serve, threaded=True)
    server.store = s3_backends["123456789012"]["aws"]
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
    BoundedS3.clear_instance_cache()
    yield server
    server.shutdown()
    server.server_close()


on_moto = pytest.mark.parametrize("s3", ["moto"], indirect=True)


@on_moto
def test_a_plain_412_means_that_it_exists_and_a_409_is_tried_again(shared, gateway):
    asked = []

    def refuse(request):
        if request.get("HTTP_IF_NONE_MATCH"):
            asked.append(path := request["PATH_INFO"])
            return {1: (409, "ConditionalRequestConflict"), 2: None}.get(
                asked.count(path), (412, "PreconditionFailed")
            )

    gateway.refuse = refuse
    assert shared.plan(name="day").id == shared.plan(name="day").id
    shared.store.open_plan("day").verify()
    with pytest.raises(UsageError, match="day is the name of plan"):
        shared.plan("bars", name="day")


@on_moto
@pytest.mark.parametrize("hides_absence", [False, True])
def test_credentials_that_reach_only_the_plans_folder_will_do(shared, s3, gateway, hides_absence):
    def refuse(request):
        key = request["PATH_INFO"].removeprefix(f"/{shared.bucket}").lstrip("/")
        allowed = (key or parse_qs(request["QUERY_STRING"]).get("prefix", [""])[0]).startswith("plans/")
        reads_a_key = key and request["REQUEST_METHOD"] in ("GET", "HEAD")
        if not allowed or (
            hides_absence and reads_a_key and key not in gateway.store.buckets[shared.bucket].keys
        ):
            return 403, "AccessDenied"

    gateway.refuse, plans = refuse, PlanStore(shared.project.settings)
    assert (plans.ids(), plans.names()) == ([], {})
    plan = shared.plan(name="day")
    assert (plans.ids(), plans.names()) == ([plan.id], {"day": plan.id})
    shared.store.open_plan("day").verify()
    gateway.refuse = lambda _: (403, "AccessDenied")
    with pytest.raises(UsageError, match="closed to these credentials"):
        shared.plan()


@on_moto
def test_without_conditional_writes_the_machine_that_writes_last_leaves_the_plan_whole(
    shared, s3, gateway, request
):
    gateway.refuse = lambda _: None
    request.getfixturevalue("small_blocks")
    first = shared.plan("bars", "trades")
    theirs = {path: s3.cat_file(path) for path in s3.find(first.path)}
    s3.rm(list(theirs))
    request.getfixturevalue("monkeypatch").setattr("resources.postgres.copy_out.BLOCK_BYTES", 2**20)

    def refuse(request):
        """The other machine, which also found nothing there, writes both its files just before ours."""
        if request.get("HTTP_IF_NONE_MATCH"):
            return 501, "NotImplemented"
        if request["REQUEST_METHOD"] == "PUT" and request["PATH_INFO"].endswith("events.parquet"):
            for path in list(theirs):
                gateway.store.put_object(shared.bucket, path.partition("/")[2], theirs.pop(path))

    gateway.refuse = refuse
    shared.plan("bars", "trades").verify()
    assert not theirs


def test_a_publisher_that_is_killed_after_its_events_leaves_the_plan_readable(shared, s3):
    plan = shared.plan("bars", "trades")
    events, path = list(plan.events()), f"{plan.path}/events.parquet"
    table = pq.read_table(pa.BufferReader(s3.cat_file(path)))

    def replace_with(rows):
        pq.write_table(rows, written := pa.BufferOutputStream(), compression="none")
        s3.pipe_file(path, written.getvalue().to_pybytes())

    replace_with(table)
    assert list(open_plan(plan.path).events()) == events
    replace_with(table[1:])
    with pytest.raises(DamagedPlanError):
        list(open_plan(plan.path).events())


@either_server
def test_a_name_that_another_machine_is_giving_is_refused(shared, s3):
    theirs = shared.plan("bars").id
    s3.pipe_file(f"{shared.bucket}/plans/claims/day/{theirs}", b"")
    with pytest.raises(UsageError, match=f"day is being given to plan {theirs}"):
        shared.plan(name="day")
    assert shared.plan("bars", name="day").id == theirs
    assert s3.find(f"{shared.bucket}/plans/claims") == []
