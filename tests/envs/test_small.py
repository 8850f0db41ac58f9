import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.linalg import hadamard

from phistore.envs import small


@pytest.mark.filterwarnings("ignore:.*Box observation space")
@pytest.mark.parametrize("name", ["Tree", "Blocks", "Aliasing", "Lock"])
def test_each_is_a_gymnasium_environment(name):
    check_env(gymnasium.make(f"phistore/{name}-v0").unwrapped, skip_render_check=True)


def test_exact_values_agree_with_play():
    env, rng = small.blocks(), np.random.default_rng(0)
    policy, returns = rng.dirichlet(np.ones(8), 21), []
    for seed in range(1500):
        info, over, rewards = env.reset(seed=seed)[1], False, []
        while not over:
            _, reward, over, _, info = env.step((rng.random() > policy[info["state"]].cumsum()).sum())
            rewards.append(reward)
        returns.append(0.95 ** np.arange(len(rewards)) @ rewards)
    assert np.mean(returns) == pytest.approx(env.mdp.value(policy), abs=3 * np.std(returns) / 1500**0.5)


def test_the_optimal_policy_is_the_best_of_all():
    mdp = small.aliasing().mdp
    best = max(mdp.value(np.eye(2)[[*actions]]) for actions in itertools.product((0, 1), repeat=6))
    assert mdp.value(mdp.optimal()) == pytest.approx(best) == pytest.approx(0.81 / (1 - 0.9**4))


def test_always_going_right_passes_the_released_tree_but_not_the_zigzag():
    right = np.eye(2)[np.ones(70, int)]
    assert small.tree("released").value(right) / 2 > 0.98 and small.tree().value(right) / 2 == pytest.approx(0.5)


def test_the_lock_opens_to_one_action_in_each_good_state():
    env, goals = small.Lock(2), np.zeros((2, 10))
    for seed in range(4000):
        observation, info = env.reset(seed=seed)
        code = observation @ hadamard(8).T / 8
        assert np.abs(code - np.eye(8)[info["state"]] - np.eye(8)[3]).max() < 0.6
        env.step(seed % 10)
        _, reward, over, _, _ = env.step(seed // 10 % 10)
        goals[info["state"], seed % 10] += reward == 1
        assert over
    assert (goals > 0).sum(1).tolist() == [1, 1] and goals.sum() == pytest.approx(40, abs=20)
