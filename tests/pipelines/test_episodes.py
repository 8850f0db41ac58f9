import gymnasium
import numpy as np
import pytest

import phistore
from phistore import PhistoreError
from tests.writers import assert_holds, play, truth


def episode(steps=5, **changes):
    rng = np.random.default_rng(steps)
    base = {"observations": rng.normal(size=(steps + 1, 3)), "actions": np.arange(steps) % 2, "rewards": np.ones(steps)}
    return {**base, "terminated": True, **changes}


@pytest.mark.parametrize("last", [None, 67])
def test_a_generator_of_image_episodes_is_stacked(store, last):
    episodes = play([130, 1, 64, 65])
    episodes[0].terminal = False
    source = (
        {
            "observations": e.frames,
            "actions": e.action,
            "rewards": e.reward,
            "terminated": e.terminal,
            "truncated": not e.terminal,
        }
        for e in episodes
    )
    phistore.convert(source, name="own", stack=4, actions=6, last=last, store=store)
    assert_holds(store.dataset("own"), truth(episodes), slice(-last if last else None, None))


def test_the_final_observation_is_kept_for_training_and_is_not_a_row(store):
    episodes = [episode(64, terminated=False, truncated=True), episode(3, terminated=False)]
    phistore.convert(episodes, name="own", store=store)
    dataset = store.dataset("own")
    np.testing.assert_array_equal(
        dataset.states(slice(None)), np.concatenate([e["observations"][:-1] for e in episodes])
    )
    assert (np.flatnonzero(dataset.truncated[:]).tolist(), dataset.terminated[:].any()) == ([63], False)
    assert np.flatnonzero(~dataset.has_next[:]).tolist() == [63, 66]
    assert dataset.chunk(0).has_next_frame
    np.testing.assert_array_equal(dataset.chunk(0).frames[-1], episodes[0]["observations"][-1])


def test_other_episodes_under_the_same_options_are_a_new_version(store):
    refs = [phistore.convert([episode(n)], name="own", store=store)["ref"] for n in (5, 6, 5)]
    assert refs == ["own@1", "own@2", "own@1"]
    assert len(store.dataset("own")) == 5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": np.zeros((5, 2))}, "continuous actions"),
        ({"actions": np.full(5, -1)}, "has action -1"),
        ({"rewards": np.ones(4)}, "T rewards"),
        ({"rewards": np.full(5, np.nan)}, "NaN"),
        ({"observations": {"a": np.zeros(6)}}, "Flatten"),
        ({"observations": np.zeros(6)}, "vector or an image"),
        ({"observations": np.zeros((6, 4))}, "episode 0 has"),
        ({"terminated": None}, "how it ended"),
        ({"terminated": np.arange(5) == 1}, "at most the last"),
    ],
)
def test_a_bad_episode_is_refused_before_the_next_is_read(store, changes, message):
    def source():
        yield from (episode(), episode(**changes))
        pytest.fail("read past the bad episode")

    with pytest.raises(PhistoreError, match=f"Episode 1 .*{message}"):
        phistore.convert(source(), name="own", store=store)
    assert phistore.list(store=store) == []


def collect(name, act, episodes, tmp_path, monkeypatch, **options):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env, rng, buffers = gymnasium.make(name, **options), np.random.default_rng(0), []
    for number in range(episodes):
        states, steps = [env.reset(seed=number)[0]], []
        while not (steps and any(steps[-1][2:])):
            action = act(states[-1], number, rng)
            state, *outcome, _ = env.step(action)
            states.append(state)
            steps.append((action, *outcome))
        columns = zip(("actions", "rewards", "terminations", "truncations"), zip(*steps, strict=True), strict=True)
        arrays = {key: np.array(values) for key, values in columns}
        buffers.append(minari.data_collector.EpisodeBuffer(observations=np.array(states), **arrays))
    return minari.create_dataset_from_buffers("test/data-v0", buffers, env), tmp_path / "minari/test/data-v0"


def test_minari_cartpole_goes_through_every_stage(tmp_path, store, monkeypatch):
    def act(state, number, rng):
        noise = 1.0 if number < 60 else 0.5 if number < 90 else 0.0
        return int(rng.integers(2) if rng.random() < noise else state @ [0.05, 0.2, 3.0, 1.0] > 0)

    data, path = collect("CartPole-v1", act, 100, tmp_path, monkeypatch, max_episode_steps=200)
    made = phistore.convert(path, name="pole", store=store)
    assert phistore.convert(data, name="same", store=store)["id"] == made["id"]
    dataset = store.dataset("pole")
    for column, name in (("terminated", "terminations"), ("action", "actions")):
        np.testing.assert_array_equal(getattr(dataset, column)[:], np.concatenate([getattr(e, name) for e in data]))
    assert dataset.truncated[:].sum() >= 10
    phistore.train("pole", name="f", steps=200, embedding=16, features=512, exclude_last=2000, store=store)
    phistore.materialize("pole", encoder="f", store=store)
    phistore.bc("pole:f", name="clone", last=2000, store=store)
    phistore.lcb("pole:f", name="cautious", store=store)
    clone, cautious = (phistore.evaluate(name, episodes=12, store=store) for name in ("clone", "cautious"))
    random = phistore.evaluate("clone", episodes=12, epsilon=1, store=store)
    assert max(clone["scores"]) == 200  # the data's own time limit, not CartPole's 500
    assert clone["mean"] > 150 and cautious["mean"] > 100 and random["mean"] < 40
    assert phistore.evaluate("clone", episodes=3, epsilon=1, store=store)["scores"] == random["scores"][:3]


def test_continuous_minari_data_is_refused_at_once(tmp_path, store, monkeypatch):
    _, path = collect("Pendulum-v1", lambda *_: np.zeros(1, np.float32), 1, tmp_path, monkeypatch)
    with pytest.raises(PhistoreError, match="continuous actions"):
        phistore.convert(path, store=store)
    assert not store.root.exists()
