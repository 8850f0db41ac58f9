"""Writers of the input formats, and the truth to compare with. They share no code with phistore."""

import gzip
import io
import pickle
import struct
from dataclasses import dataclass

import google_crc32c
import numpy as np
from PIL import Image


@dataclass
class Played:
    frames: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    terminal: bool = True


def play(lengths, seed=0, shape=(6, 6), actions=6):
    """Random episodes. No frame is blank, and many actions and rewards are 0, as in padding."""
    rng = np.random.default_rng(seed)
    return [
        Played(
            rng.integers(1, 256, (n, *shape), np.uint8),
            rng.integers(0, actions, n) * rng.integers(0, 2, n),
            rng.choice([-1, 0, 0, 0, 1], n).astype(np.float32),
        )
        for n in lengths
    ]


def truth(episodes, logged=None):
    """What a dataset must hold, step by step, by the definitions alone."""
    steps = [(number, t) for number, episode in enumerate(episodes) for t in range(len(episode.action))]
    kept = set(steps) if logged is None else logged
    rows = []
    for number, t in (step for step in steps if step in kept):
        episode = episodes[number]
        last = t == len(episode.action) - 1
        blank = np.zeros_like(episode.frames[0])
        stack = [episode.frames[u] if (number, u) in kept else blank for u in range(t - 3, t + 1)]
        rows.append(
            {
                "state": np.stack(stack, -1),
                "action": episode.action[t],
                "reward": episode.reward[t],
                "terminated": last and episode.terminal,
                "truncated": last and not episode.terminal,
                "has_next": (number, t + 1) in kept,
            }
        )
    columns = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return {**columns, "episode": np.r_[0, np.cumsum(~columns["has_next"])[:-1]]}


def assert_holds(dataset, expected, rows=slice(None)):
    np.testing.assert_array_equal(dataset.states(slice(None)), expected["state"][rows])
    for name in ("action", "reward", "terminated", "truncated", "has_next"):
        np.testing.assert_array_equal(getattr(dataset, name)[:], expected[name][rows], err_msg=name)
    np.testing.assert_array_equal(dataset.episode[:], np.unique(expected["episode"][rows], return_inverse=True)[1])


def save_npy(path, array):
    with gzip.open(path, "wb", 1) as file:
        np.save(file, array)


def write_dopamine(folder, episodes, capacity, save_after=None, seventh=None):
    """DQN Replay's logger or, given the step counts to `save_after`, ordinary checkpoints. Returns the logged steps."""
    folder.mkdir(parents=True)
    log, saves, logged = [], [], set()
    blank = (np.zeros_like(episodes[0].frames[0]), 0, 0, 0, None)

    def save(count):
        # Unwritten slots are undefined, so they hold junk here.
        slots = [(blank[0] + 7, 99, 5.0, 1, None)] * capacity
        for row in range(max(0, len(log) - capacity), len(log)):
            slots[row % capacity] = log[row]
        frames, action, reward, terminal, steps = zip(*slots, strict=True)
        logged.update(steps)
        arrays = {
            "$store$_observation": np.array(frames),
            "$store$_action": np.array(action, np.int32),
            "$store$_reward": np.array(reward, np.float32),
            "$store$_terminal": np.array(terminal, np.uint8),
            "add_count": np.array(count),
            "invalid_range": np.arange(len(log) - 1, len(log) + 4) % capacity,
        }
        for name, array in arrays.items():
            save_npy(folder / f"{name}_ckpt.{len(saves)}.gz", array)
        if seventh is not None:
            (folder / f"episode_end_indices_ckpt.{len(saves)}.gz").write_bytes(gzip.compress(pickle.dumps(seventh)))
        saves.append(count)

    steps = 0
    for number, episode in enumerate(episodes):
        log += [blank] * 3
        for t, row in enumerate(zip(episode.frames, episode.action, episode.reward, strict=True)):
            log.append((*row, episode.terminal and t == len(episode.action) - 1, (number, t)))
            steps += 1
            if len(log) % capacity == capacity - 1 if save_after is None else steps in save_after:
                save(len(log))
    if save_after is None:
        save(len(log) % capacity)
    return logged - {None}


def _varint(value):
    value, out = int(value) % 2**64, b""
    while value > 127:
        out, value = out + bytes([value & 127 | 128]), value >> 7
    return out + bytes([value])


def _field(number, data):
    return bytes([number << 3 | 2]) + _varint(len(data)) + data


def example(features):
    """A tf.train.Example, from the wire format alone."""
    entries = b""
    for key, values in features.items():
        if isinstance(values[0], bytes):
            feature = _field(1, b"".join(_field(1, value) for value in values))
        elif np.asarray(values).dtype.kind == "f":
            feature = _field(2, _field(1, np.asarray(values, "<f4").tobytes()))
        else:
            feature = _field(3, _field(1, b"".join(map(_varint, values))))
        entries += _field(1, _field(1, key.encode()) + _field(2, feature))
    return _field(1, entries)


def masked_crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)


def write_records(path, payloads, compress=True):
    data = b"".join(
        struct.pack("<Q", len(p)) + masked_crc(struct.pack("<Q", len(p))) + p + masked_crc(p) for p in payloads
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data, 1) if compress else data)


def png(frame):
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def unplugged_example(episode, schema, early, checkpoint=0, number=0):
    pngs, last = [png(frame) for frame in episode.frames], np.arange(len(episode.action)) == len(episode.action) - 1
    reward = np.r_[episode.reward[1:], 0].astype(np.float32) if early else episode.reward
    if schema == "tfds":
        steps = {"observation": pngs, "action": episode.action, "reward": reward, "is_last": last * 1}
        steps["is_terminal"] = last * int(episode.terminal)
        ids = {"checkpoint_id": [checkpoint], "episode_id": [number]}
        return example({**{f"steps/{key}": value for key, value in steps.items()}, **ids})
    ids = {"checkpoint_idx": [checkpoint], "episode_idx": [number]} if schema == "ordered" else {"episode_id": [-5]}
    features = {"observations": pngs, "actions": episode.action, "discounts": 1.0 - last * episode.terminal}
    return example({**features, "clipped_rewards": reward, "unclipped_rewards": reward, **ids})
