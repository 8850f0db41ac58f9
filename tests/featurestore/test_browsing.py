import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import phistore
from phistore import PhistoreError


def test_export_to_npy(small, expected, tmp_path):
    table = small.features("pong:flat")
    phistore.export("pong:flat", tmp_path / "phi.npy", features=9, last=40, store=small)
    np.testing.assert_allclose(np.load(tmp_path / "phi.npy"), table.phi[-40:][:, :9], atol=1e-5)
    phistore.export(table.last(7), tmp_path / "states.npy", column="state")
    np.testing.assert_array_equal(np.load(tmp_path / "states.npy"), expected["state"][-7:])
    with pytest.raises(PhistoreError, match="exists"):
        phistore.export(table, tmp_path / "phi.npy")


def test_export_to_parquet(small, expected, tmp_path):
    view = small.features("pong:flat").episodes([2, 5])
    phistore.export(view, tmp_path / "rows.parquet")
    read = pq.read_table(tmp_path / "rows.parquet").to_pydict()
    assert read["row"] == np.flatnonzero(np.isin(expected["episode"], [2, 5])).tolist()
    assert read["terminated"] == expected["terminated"][read["row"]].tolist()
    np.testing.assert_array_equal(read["embedding"], view.embedding[:])


@pytest.mark.parametrize("same_episode", [False, True])
def test_neighbours_equal_a_brute_force_search(small, expected, tmp_path, same_episode):
    x = small.features("pong:flat").embedding[:].astype(float)
    distance = np.linalg.norm(x - x[500], axis=1)
    distance[500 if same_episode else expected["episode"] == expected["episode"][500]] = np.inf
    found = phistore.neighbours(
        "pong:flat", 500, count=40, same_episode=same_episode, picture=tmp_path / "n.png", store=small
    )
    assert [one["row"] for one in found["neighbours"]] == np.argsort(distance)[:40].tolist()
    assert found["neighbours"][0]["distance"] == pytest.approx(distance.min(), rel=1e-4)
    query = np.array(Image.open(tmp_path / "n.png").convert("L"))[16:184:28, 2:170:28]
    np.testing.assert_array_equal(query, expected["state"][500, ..., -1])


def test_a_gif_holds_the_episodes_frames(small, expected, tmp_path):
    phistore.gif("pong", tmp_path / "e.gif", episode=3, store=small)
    frames = expected["state"][expected["episode"] == 3][..., -1]
    with Image.open(tmp_path / "e.gif") as image:
        assert image.n_frames == len(frames)
        image.seek(len(frames) - 1)
        np.testing.assert_array_equal(np.array(image.convert("L"))[::28, ::28], frames[-1])
