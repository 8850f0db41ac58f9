"""Our files, read by other people's code. Each reader runs in a process that never imports phistore."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import phistore
from tests.conftest import DATA

READERS = {
    "tf.data": """
import tensorflow as tf
def chunks(files):
    def parse(record):
        ints = {name: tf.io.FixedLenSequenceFeature([], tf.int64, True) for name in ("row", "action", "frame_shape")}
        chunk = tf.io.parse_single_example(record, {"frames": tf.io.FixedLenFeature([], tf.string), **ints})
        return {**chunk, "frames": tf.io.decode_raw(tf.io.decode_compressed(chunk["frames"], "ZSTD"), tf.uint8)}
    return tf.data.TFRecordDataset(files).map(parse).as_numpy_iterator()
""",
    "tfrecord": """
import tfrecord, zstandard
def chunks(files):
    for file in files:
        for chunk in tfrecord.reader.tfrecord_loader(file, None):
            yield {**chunk, "frames": np.frombuffer(zstandard.decompress(bytes(chunk["frames"])), np.uint8)}
""",
}
REST = """
states, actions = [], []
for chunk in sorted(chunks(sys.argv[2:]), key=lambda chunk: chunk["row"][0]):
    frames = chunk["frames"].reshape(-1, *chunk["frame_shape"])
    states += [np.moveaxis(frames[t : t + 4], 0, -1) for t in range(len(chunk["action"]))]
    actions += list(chunk["action"])
np.savez(sys.argv[1], state=states, action=actions)
assert "phistore" not in sys.modules
"""


@pytest.mark.parametrize("reader", READERS)
def test_chunks_are_plain_tfrecords(small, expected, tmp_path, reader):
    files = small.dataset("pong").artifact.folder.glob("*.tfrecord")
    script = "import sys, numpy as np" + READERS[reader] + REST
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "read.npz", *files], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    for name, values in np.load(tmp_path / "read.npz").items():
        np.testing.assert_array_equal(values, expected[name])


def test_tables_are_plain_arrow(small, expected):
    table = small.features("pong:flat")
    read = pa.concat_tables(pa.ipc.open_file(path).read_all() for path in sorted(table.artifact.folder.glob("steps-*")))
    np.testing.assert_array_equal(read["embedding"].combine_chunks().flatten().to_numpy(), table.embedding[:].ravel())
    np.testing.assert_array_equal(read["reward"], expected["reward"])


def test_the_committed_store_of_format_1_opens_whole():
    """tests/data/format-1 was written once, by tests/data/make_format_1.py. It must never be written again."""
    store, recorded = phistore.Store(DATA / "format-1"), json.loads((DATA / "format-1.json").read_text())
    report = phistore.verify(store=store)
    assert sorted(report["artifacts"]) == recorded["refs"]
    assert all(difference < 0.002 for difference in report["reencoded"].values())
    dataset, table = store.dataset("tiny"), store.features("tiny:f")
    step = np.r_[np.arange(70), np.arange(5)]
    np.testing.assert_array_equal(dataset.states(slice(None))[:, 0, 0], (step[:, None] + np.arange(-2, 2)).clip(0))
    for source in (dataset, table):
        assert source.action[:].tolist() == (step % 3).tolist()
        assert (source.truncated[69], source.terminated[74], source.has_next[:].sum()) == (True, True, 73)
        assert source.select("demos").row[:].tolist() == recorded["demos"]
    np.testing.assert_allclose(table.phi[[0, 69, 74]], recorded["phi"], atol=1e-6)
    for name, scores in recorded["scores"].items():
        agent = phistore.Agent(store.artifact(name))
        phi = agent.featurizer.phi(dataset.stacks(np.array([0, 69, 74])))
        np.testing.assert_allclose(agent.policy.scores(phi), scores, atol=0.02)
