import json
import os
import pickle
import shutil
import subprocess
import time
import uuid

import numpy as np
import pytest
from pyarrow import fs

import phistore
from phistore import PhistoreError
from phistore.featurestore import cache, locks
from phistore.featurestore.places import files_under, locate
from tests.conftest import DATA, cli, command, flat
from tests.s3_server import KEY, SECRET, S3Server, free_ports
from tests.writers import play, unplugged_example, write_dopamine, write_records


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        server.start()
        yield server
        server.stop()


@pytest.fixture
def key(server, tmp_path, monkeypatch):
    monkeypatch.setenv("PHISTORE_CACHE", str(tmp_path / "cache"))
    return uuid.uuid4().hex


def test_the_whole_job_in_a_bucket_equals_a_local_one_and_leaks_no_key(server, key, tmp_path, capfd):
    write_dopamine(tmp_path / "dqn/Pong/1/replay_logs", play([150] * 6), 400)
    server.upload(tmp_path / "dqn", f"{key}/dqn")
    ids = []
    for source, store in ((tmp_path / "dqn", tmp_path / "store"), (f"s3://bucket/{key}/dqn", f"s3://bucket/{key}/a b")):
        made = [
            phistore.convert(source, store=store),
            phistore.train("pong", name="f", steps=12, embedding=8, features=32, store=store),
            phistore.materialize("pong", encoder="f", layout="expanded", store=store),
            phistore.materialize("pong", encoder=flat, name="own", features=16, store=store),
            phistore.select("pong", name="demos", last=300, store=store),
            phistore.bc("pong:f", name="clone", selection="demos", store=store),
            phistore.lcb("pong:f", name="plan", planner="model", gamma=0.5, store=store),
        ]
        ids.append([one["id"] for one in made])
    assert ids[0] == ids[1] and phistore.verify(store=store)["ok"]
    assert phistore.convert(source, store=store) == made[0]
    assert {row["status"] for row in phistore.list(store=store)} == {"current"}
    near, far = (phistore.Store(place).features("pong:f") for place in (tmp_path / "store", store))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(far)).phi[::7], near.phi[::7])
    np.testing.assert_array_equal(far.dataset.states([899, 3]), near.dataset.states([899, 3]))
    written = b"".join(path.read_bytes() for path in files_under(locate(store)).values())
    written += pickle.dumps(far) + "".join(capfd.readouterr()).encode() + json.dumps(made).encode()
    assert KEY.encode() not in written and SECRET.encode() not in written
    phistore.delete("pong", cascade=True, store=store)
    assert files_under(locate(store)) == {}


def test_other_sources_and_globs(server, key, tmp_path, store):
    episode = play([70], shape=(84, 84), actions=4)[0]
    write_records(tmp_path / "in/Asterix/run_1-00000-of-00001", [unplugged_example(episode, "episodes", True)])
    shutil.copy(DATA / "breakout.npz", tmp_path / "in")
    server.upload(tmp_path / "in", key)
    for path in ("Aster?x/run_1-*", "breakout.npz"):
        url = f"s3://bucket/{key}/{path}?endpoint_override={server.endpoint}"
        far = phistore.convert(url, last=60, store=tmp_path / "other")
        assert far["id"] == phistore.convert(tmp_path / "in" / path, last=60, store=store)["id"]


def test_the_cache_is_bounded_and_checked(server, key, small, monkeypatch):
    server.upload(small.root, key)
    near, folder = small.features("pong:flat"), cache.cache_folder()
    limit = near.artifact.size // 2
    monkeypatch.setenv("PHISTORE_CACHE_GB", str(limit / 1e9))
    far, rows = phistore.Store(f"s3://bucket/{key}").features("pong:flat"), np.arange(len(near))[::-50]
    np.testing.assert_array_equal(far.phi[rows], near.phi[rows])
    np.testing.assert_array_equal(far.dataset.states(rows[:5]), near.dataset.states(rows[:5]))
    assert 0 < sum(path.stat().st_size for path in folder.iterdir()) <= limit
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        assert str(folder) not in maps.read()

    monkeypatch.delenv("PHISTORE_CACHE_GB")
    phistore.Store(f"s3://bucket/{key}").features("pong:flat").phi[:]
    for path in folder.glob("*.copy"):
        path.write_bytes(bytes(path.stat().st_size))
    cache._checked.clear()  # as in a new process
    np.testing.assert_array_equal(phistore.Store(f"s3://bucket/{key}").features("pong:flat").phi[:], near.phi[:])

    shutil.rmtree(folder)
    (far.artifact.folder / "steps-00000.arrow").write_bytes(bytes(far.artifact.files["steps-00000.arrow"]["size"]))
    with pytest.raises(phistore.DamagedError, match=f"s3://bucket/{key}/tables/.*steps-00000.arrow"):
        phistore.Store(f"s3://bucket/{key}").features("pong:flat").phi[0]


def test_a_job_outlasts_a_restart_of_the_server(server, key, tmp_path):
    if not server.keeps_data:
        pytest.skip("moto forgets its objects when it stops; install SeaweedFS")
    write_dopamine(tmp_path / "Pong", play([1500] * 16, shape=(36, 36)), 1000)
    server.upload(tmp_path / "Pong", f"{key}/Pong")
    store = f"s3://bucket/{key}/store"
    arguments = command("convert", f"s3://bucket/{key}/Pong", "--store", store, "--workers", 1, "--json")
    job = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    receipts = fs.FileSelector(f"bucket/{key}/store/work", allow_not_found=True, recursive=True)
    while job.poll() is None and sum("/receipts/" in one.path for one in server.files.get_file_info(receipts)) < 3:
        time.sleep(0.01)
    server.stop()
    time.sleep(2)
    server.start()
    out, err = job.communicate()
    assert job.returncode == 0 and "does not answer; trying again" in err, err
    assert json.loads(out)["id"] == phistore.convert(tmp_path / "Pong", store=tmp_path / "store")["id"]
    assert phistore.verify(store=store)["ok"] and SECRET not in err


def test_a_lease_keeps_a_second_writer_out_until_its_holder_is_gone(server, key, monkeypatch):
    from concurrent.futures import ThreadPoolExecutor

    store, inside = phistore.Store(f"s3://bucket/{key}"), []

    def hold(_):
        with locks.locked(store, "name"):
            inside.append(1)
            time.sleep(0.3)
            inside.append(-1)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(hold, range(3)))
    assert inside == [1, -1] * 3
    monkeypatch.setattr(locks, "_LOOKS", 1)
    (store.root / "locks/name.lock/killed").write_bytes(b"held")
    hold(0)
    assert files_under(store.root) == {}


@pytest.mark.parametrize(
    "url", [f"s3://{KEY}:{SECRET}@bucket/x", f"s3://bucket/x?secret_key={SECRET}", f"s3://{KEY}:a/{SECRET}@bucket"]
)
def test_keys_in_a_url_are_refused_and_not_repeated(url):
    with pytest.raises(PhistoreError, match="Keys go in the environment") as error:
        locate(url)
    assert SECRET not in str(error.value) and KEY not in str(error.value)


def test_a_wrong_endpoint_or_key_is_one_quick_line(server):
    cases = {"cannot be reached": {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_ports(1)[0]}"}}
    if server.keeps_data:  # moto takes any key
        cases["ACCESS_DENIED"] = {"AWS_SECRET_ACCESS_KEY": "another-secret"}
    for message, settings in cases.items():
        result = cli("list", "--store", "s3://bucket/store", env=os.environ | settings)
        assert result.returncode == 1 and result.stderr.count("\n") == 1, result.stderr
        assert "s3://bucket/store" in result.stderr and message in result.stderr
