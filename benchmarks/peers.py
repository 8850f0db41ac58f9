"""What users would run in phistore's place. Each function is called in a process of its own."""

import itertools
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import phistore
from benchmarks.measuring import rate, seconds

BATCH = 256


def _dopamine(capacity):
    from dopamine.tf.replay_memory.circular_replay_buffer import OutOfGraphReplayBuffer

    return OutOfGraphReplayBuffer((84, 84), 4, capacity, BATCH)


def dopamine_load(folder, capacity):
    """Seconds to read each checkpoint in turn, with only one in memory."""
    _dopamine(capacity)
    numbers = range(len([*Path(folder).glob("add_count*")]))
    return seconds(lambda: [_dopamine(capacity).load(folder, number) for number in numbers])


def dopamine_sample(folder, capacity):
    buffer = _dopamine(capacity)
    buffer.load(folder, 0)
    return rate(buffer.sample_transition_batch, BATCH)


def tf_data_decode(folder):
    """Seconds to parse RL Unplugged's episodes and decode their frames, in the fastest of four ways that we tried."""
    import tensorflow as tf

    kinds = {"observations": tf.string, "actions": tf.int64, "clipped_rewards": tf.float32, "discounts": tf.float32}
    schema = {name: tf.io.FixedLenSequenceFeature([], kind, allow_missing=True) for name, kind in kinds.items()}

    def decode(record):
        episode = tf.io.parse_single_example(record, schema)
        frames = tf.map_fn(
            tf.io.decode_png, episode["observations"], fn_output_signature=tf.uint8, parallel_iterations=1
        )
        return {**episode, "observations": frames}

    def read():
        data = tf.data.TFRecordDataset([*map(str, Path(folder).iterdir())], "GZIP", num_parallel_reads=tf.data.AUTOTUNE)
        for _ in data.map(decode, tf.data.AUTOTUNE, deterministic=False).prefetch(2):
            pass

    return seconds(read)


def _plain_network(recipe, outputs):
    """A recipe's network as one would write it in Keras. phistore's import of it turns oneDNN on for the peer too."""
    from phistore.models.backend import keras

    recipe = phistore.RECIPES[recipe]
    convolutions = [keras.layers.Conv2D(*layer, activation="relu") for layer in recipe.convolutions]
    dense = [*(keras.layers.Dense(width, "relu") for width in recipe.hidden), keras.layers.Dense(outputs)]
    return keras.Sequential([keras.Input((84, 84, 4)), *convolutions, keras.layers.Flatten(), *dense])


def keras_train(store):
    """Transitions a second through the paper's two networks, on one batch in memory and under a squared error."""
    from phistore.models.backend import keras

    dataset = phistore.Store(store).dataset("data")
    f, g = _plain_network("paper", 256), _plain_network("paper", 256 * dataset.spec.actions)
    both = keras.Model([f.inputs[0], g.inputs[0]], [f.outputs[0], g.outputs[0]])
    both.compile(keras.optimizers.Adam(1e-4), ["mse", "mse"])
    states = [dataset.states(slice(first, first + BATCH)) / np.float32(255) for first in (0, 1)]
    targets = [np.zeros((BATCH, model.output_shape[1]), np.float32) for model in (f, g)]
    return rate(lambda: both.train_on_batch(states, targets), BATCH, 4)


def keras_predict(store, count):
    """Seconds for `count` states through the default network, from frames in memory, and the part spent in predict."""
    frames = phistore.Store(store).dataset("data").frames(slice(count + 3))
    network, predicting = _plain_network("default", 256), 0
    network.predict(np.zeros((2 * BATCH, 84, 84, 4), np.float32), batch_size=BATCH, verbose=0)
    start = time.perf_counter()
    for first in range(0, count, 4096):
        block = frames[first : first + 4096 + 3]
        states = np.stack([block[i : len(block) - 3 + i] for i in range(4)], -1) / np.float32(255)
        predicting -= time.perf_counter()
        network.predict(states, batch_size=BATCH, verbose=0)
        predicting += time.perf_counter()
    return time.perf_counter() - start, predicting


def columnar_gather(store, scratch):
    """Random rows a second from Lance and from Hugging Face datasets, holding the table's own embeddings."""
    import datasets
    import lance
    import pyarrow as pa

    vectors = phistore.Store(store).features("data:f").embedding[:]
    arrow = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])})
    in_lance = lance.write_dataset(arrow, f"{scratch}/lance")
    datasets.Dataset(arrow, fingerprint="embeddings").save_to_disk(f"{scratch}/hf")
    in_hf = datasets.load_from_disk(f"{scratch}/hf").with_format("numpy", dtype=np.float16)
    draws = itertools.cycle(np.random.default_rng(0).integers(len(vectors), size=(4096, BATCH)))
    return rate(lambda: in_lance.take(next(draws)), BATCH), rate(lambda: in_hf[next(draws)], BATCH)


def d3rlpy_clone(store, last, count):
    """Seconds of training up to the best held-out loss, and seconds of all later work, which is not held against it."""
    import d3rlpy
    import torch

    from phistore.models.recipes import Demonstrations

    dataset = phistore.Store(store).dataset("data")
    rows, split = Demonstrations(last, count, 0).rows(dataset), count * 4 // 5
    stacks, action = dataset.stacks(rows), dataset.action[rows].astype(np.int64)
    start = time.perf_counter()
    ends = np.arange(split) == split - 1
    demos = d3rlpy.dataset.MDPDataset(
        stacks[:split], action[:split], np.zeros(split), ends, action_size=dataset.spec.actions
    )
    bc = d3rlpy.algos.DiscreteBCConfig(observation_scaler=d3rlpy.preprocessing.PixelObservationScaler()).create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    epochs, training, resumed = [], 0, start
    for _ in bc.fitter(demos, n_steps=100 * split, n_steps_per_epoch=split // 100, **quiet):
        training += time.perf_counter() - resumed
        with torch.no_grad():
            policy = bc.impl.modules.imitator(torch.tensor(stacks[split:]) / 255)
        epochs.append((-policy.log_prob(torch.tensor(action[split:])).mean().item(), training))
        if min(epochs) not in epochs[-4:]:
            break
        resumed = time.perf_counter()
    nll, training = min(epochs)
    return {"seconds": training, "later": time.perf_counter() - start - training, "held_out_nll": nll}


def gymnasium_play(store, game, steps):
    """Steps a second in one wrapped environment: under the stored policy, and with no policy at all."""
    import ale_py
    import gymnasium

    gymnasium.register_envs(ale_py)
    env = gymnasium.make(f"ALE/{game.title()}-v5", frameskip=1)
    env = gymnasium.wrappers.AtariPreprocessing(env, noop_max=0)
    env = gymnasium.wrappers.FrameStackObservation(env, 4, padding_type="zero")
    agent = phistore.Agent(phistore.Store(store).artifact("clone"))

    def play(act):
        state = env.reset(seed=0)[0]
        act(state)
        start = time.perf_counter()
        for _ in range(steps):
            state, _, terminated, truncated, _ = env.step(act(state))
            if terminated or truncated:
                state = env.reset()[0]
        return steps / (time.perf_counter() - start)

    with threadpool_limits(1, "blas"):  # as in evaluate
        return play(lambda state: agent.act(state[None])[0]), play(lambda _: env.action_space.sample())
