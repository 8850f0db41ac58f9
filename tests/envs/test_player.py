import gymnasium
import numpy as np
import pytest

import phistore
from phistore import Player


def test_it_draws_only_once_a_streak_is_implausible_and_until_the_best_action_changes():
    chances = np.array([0.5, 0.3, 0.2])
    scores = [np.log(chances) + 40] * 12 + [np.log(chances[::-1])] * 3
    played = np.array([[*map(Player(seed).choose, scores)] for seed in range(1500)])
    assert (played[:, :9] == 0).all() and (played[:, 12:] == 2).all()  # 0.5^9 > 0.001 > 0.5^10
    for step in (9, 11):
        np.testing.assert_allclose(np.bincount(played[:, step]) / 1500, chances, atol=0.04)


def test_a_sure_policy_is_never_stuck():
    player = Player(0)
    assert {player.choose(np.float32([-500, 500, 490])) for _ in range(2000)} == {1}


class Wall(gymnasium.Env):
    """Nothing changes, and only action 1 earns."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, **_):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action), False, False, {}


def test_evaluate_frees_a_policy_from_a_wall(store):
    action = (np.arange(1000) % 10 < 3) * 1
    episode = {"observations": np.zeros((1000, 1), "f"), "actions": action, "rewards": action, "terminated": True}
    phistore.convert([episode], name="d", actions=2, store=store)
    phistore.materialize("d", encoder=np.copy, name="v", features=8, store=store)
    phistore.bc("d:v", name="clone", store=store)
    phistore.lcb("d:v", name="plan", gamma=0.5, store=store)
    options = {"encoder": np.copy, "make_env": lambda: gymnasium.wrappers.TimeLimit(Wall(), 219), "store": store}
    assert phistore.evaluate("clone", episodes=8, epsilon=0, **options)["mean"] == 0
    freed = phistore.evaluate("clone", episodes=8, epsilon=0, unstick=True, **options)
    assert freed["mean"] == pytest.approx(0.3 * (219 - 19), abs=8)  # 0.7^19 > 0.001 > 0.7^20
    assert phistore.evaluate("clone", episodes=3, epsilon=0, unstick=True, **options)["scores"] == freed["scores"][:3]
    phistore.lcb("d:v", name="near", gamma=0.5, prior=1e6, store=store)  # so near the clone that it plays as that does
    assert phistore.evaluate("near", episodes=8, epsilon=0, unstick=True, **options)["mean"] == pytest.approx(60, abs=8)
    with pytest.raises(phistore.PhistoreError, match="plan@1 is a plan"):
        phistore.evaluate("plan", unstick=True, **options)
