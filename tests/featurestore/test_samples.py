import itertools
import subprocess
import sys

import numpy as np
import pytest

import phistore


def joined(batches, key):
    return np.concatenate([batch[key] for batch in batches])


def test_transitions_pair_each_state_with_its_own_next(store):
    def episode(start, **ending):
        return {
            "observations": np.arange(start, start + 3.0)[:, None],
            "actions": [0, 1, 0],
            "rewards": [1, 2, 3],
            **ending,
        }

    phistore.convert(
        [episode(10, terminated=True), episode(20, truncated=True), episode(30, terminated=False)],
        name="d",
        store=store,
    )
    batch = store.dataset("d").transitions()[:]
    pairs = np.c_[batch["state"], batch["next_state"], batch["reward"], batch["terminated"]].tolist()
    assert pairs == [
        [10, 11, 1, 0],
        [11, 12, 2, 0],
        [12, 0, 3, 1],
        [20, 21, 1, 0],
        [21, 22, 2, 0],
        [30, 31, 1, 0],
        [31, 32, 2, 0],
    ]


def test_windows_are_all_runs_inside_an_episode_and_the_selection(small, expected):
    start = len(expected["episode"]) - 900
    windows = small.features("pong:flat").last(900).windows(5, "embedding")[:]
    firsts = [row for row in range(start, start + 896) if expected["has_next"][row : row + 4].all()]
    np.testing.assert_array_equal(windows["row"], np.add.outer(firsts, np.arange(5)))
    np.testing.assert_array_equal(windows["embedding"], small.features("pong:flat").embedding[windows["row"]])


def test_each_epoch_serves_every_row_once_in_a_new_seeded_order(small):
    steps = small.features("pong:flat").last(100).steps()
    rows = joined(steps.batches(32, seed=1, epochs=2), "row").reshape(2, 100)
    np.testing.assert_array_equal(np.sort(rows), [joined(steps.batches(32, seed=None), "row")] * 2)
    assert (rows[0] != rows[1]).mean() > 0.9
    assert (rows[0] != joined(steps.batches(32, seed=2), "row")).mean() > 0.9


def test_resumed_batches_equal_uninterrupted_ones(small):
    transitions = small.features("pong:flat").transitions()
    whole = list(itertools.islice(transitions.batches(500, seed=3, epochs=None), 50))
    resumed = list(itertools.islice(transitions.batches(500, seed=3, epochs=None, start=17), 33))
    for key in whole[0]:
        np.testing.assert_array_equal(joined(resumed, key), joined(whole[17:], key))


def test_tf_data_serves_the_same_batches(small):
    batches = small.features("pong:flat").last(100).transitions().batches(32, seed=1)
    for key in ("next_phi", "action"):
        np.testing.assert_array_equal(
            joined(phistore.tf_dataset(batches).as_numpy_iterator(), key), joined(batches, key)
        )


LOADERS = {
    "grain": """
        import grain
        from absl import flags
        flags.FLAGS.mark_as_parsed()
        sampler = grain.samplers.IndexSampler(len(source), num_epochs=1, shuffle=True, seed=0)
        batch = [grain.transforms.Batch(16)]
        loader = grain.DataLoader(data_source=source, sampler=sampler, operations=batch, worker_count=2)
    """,
    "torch": """
        import torch
        loader = torch.utils.data.DataLoader(source, 16, shuffle=True, num_workers=2, multiprocessing_context="spawn")
    """,
}


@pytest.mark.parametrize("library", LOADERS)
def test_a_source_works_in_loaders_with_worker_processes(small, tmp_path, library):
    import importlib.util

    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed; see docs/development.md")
    script = f"""if __name__ == "__main__":
        import numpy as np, phistore
        table = phistore.Store({str(small.root)!r}).features("pong:flat")
        source = table.last(100).steps()
        {LOADERS[library]}
        rows, phi = map(np.concatenate, zip(*((np.array(b["row"]), np.array(b["phi"])) for b in loader)))
        assert sorted(rows) == list(range(len(table) - 100, len(table)))
        np.testing.assert_allclose(phi, table.phi[rows], atol=1e-5)
        print(len(rows))
    """
    (tmp_path / "load.py").write_text(script)
    result = subprocess.run([sys.executable, tmp_path / "load.py"], capture_output=True, text=True, timeout=300)
    assert result.stdout == "100\n", result.stderr
