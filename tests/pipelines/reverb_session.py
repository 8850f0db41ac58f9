"""Run by test_reverb.py in Reverb's own environment. It starts a real server, fills it and samples every item."""

import collections
import subprocess
import sys

import numpy as np
import reverb

import phistore

table = phistore.Store().features("pong:flat")
plain, sequences = phistore.reverb_signature("pong:flat"), phistore.reverb_signature(table, sequence=64, features=8)
Transition = collections.namedtuple("Transition", "observation action reward discount next_observation extras")
signatures = {"plain": plain, "sequences": sequences, "acme": Transition(*map(plain.get, Transition._fields[:5]), ())}
tables = [reverb.Table.queue(name, 10_000, signature=signature) for name, signature in signatures.items()]
fifo, at_once = reverb.selectors.Fifo(), reverb.rate_limiters.MinSize(1)
server = reverb.Server([*tables, reverb.Table("small", fifo, fifo, 10, at_once, signature=plain)])
address = f"localhost:{server.port}"


def sampled(name, count):
    source = reverb.TrajectoryDataset.from_table_signature(address, name, max_in_flight_samples_per_worker=1)
    return next(source.take(count).batch(count).as_numpy_iterator()).data


def refusal(**options):
    try:
        phistore.export(table, reverb=address, **options)
    except phistore.PhistoreError as error:
        return str(error)


line = [sys.executable, "-m", "phistore", "export", "pong:flat", "--reverb", address, "--reverb-table", "plain"]
assert subprocess.run(line, capture_output=True).returncode == 0
assert "already has" in refusal(reverb_table="plain")
assert "Choose one" in refusal() and "room for 10" in refusal(reverb_table="small")
assert "wants" in refusal(reverb_table="acme", features=8)

rows = np.flatnonzero(table.has_next[:] | table.terminated[:])
got, phi = sampled("plain", len(rows)), np.vstack([table.phi[:], np.zeros(table.features)])
assert server.localhost_client().server_info()["plain"].current_size == 0
np.testing.assert_array_equal(got["row"], rows)
np.testing.assert_array_equal(got["action"], table.action[rows])
np.testing.assert_array_equal(got["reward"], table.reward[rows])
np.testing.assert_array_equal(got["discount"], ~table.terminated[rows])
np.testing.assert_allclose(got["observation"], phi[rows], atol=1e-6)
np.testing.assert_allclose(got["next_observation"], phi[rows + 1] * got["discount"][:, None], atol=1e-6)

acme = sampled("acme", phistore.export(table.first(200), reverb=address, reverb_table="acme")["items"])
for name in Transition._fields[:5]:
    np.testing.assert_allclose(getattr(acme, name), got[name][: len(acme.action)], atol=1e-6)

got = sampled(
    "sequences", phistore.export(table, reverb=address, reverb_table="sequences", sequence=64, features=8)["items"]
)
np.testing.assert_array_equal(got["row"][:, 0], table.dataset.chunk_rows[:-1])
np.testing.assert_allclose(got["observation"][got["mask"]], phi[:-1, :8], atol=1e-6)
np.testing.assert_array_equal(got["action"][got["mask"]], table.action[:])
assert not got["observation"][~got["mask"]].any()
print("equal")
