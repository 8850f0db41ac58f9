"""The whole job in a few minutes, on an excerpt of a recorded DQN run of Boxing that ships in the package."""

from importlib.resources import as_file, files
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from phistore.featurestore.store import StoreLike

_DATASET, _ENCODER, _TABLE = "demo-boxing", "demo-fourier", "demo-boxing:demo-fourier"
_UPDATES = 400
_EPISODES = 8


def demo(*, store: "StoreLike" = None) -> dict[str, Any]:
    """Run every stage on a bundled recording of Boxing, in under five minutes on two cores.

    Args:
        store: The store.
    """
    import tempfile
    from pathlib import Path

    from phistore.commands.conversion import convert
    from phistore.commands.evaluation import evaluate, score_summary
    from phistore.commands.learning import materialize, train
    from phistore.commands.policies import bc, lcb
    from phistore.envs.games import game_named
    from phistore.envs.recording import Recording
    from phistore.experiments.replay_logs import played, write_replay_logs
    from phistore.featurestore.store import Store
    from phistore.progress import note

    opened, game = Store(store), game_named("Boxing")
    with as_file(files("phistore.experiments") / "boxing.npz") as path:
        recording = Recording.load(path, game)
        if not opened.labels.get(_DATASET) or len(opened.dataset(_DATASET)) != len(recording.action):
            with tempfile.TemporaryDirectory() as scratch:
                note("1/7 Playing the recording in the emulator, and logging it as DQN Replay's files")
                write_replay_logs(played(path, game), Path(scratch, "Boxing/1/replay_logs"), capacity=25_000, level=1)
                note("2/7 convert")
                convert(scratch, name=_DATASET, store=opened)
    teacher_steps = int(recording.length[recording.final_policy].sum())
    note("3/7 train, without the teacher's steps")
    train(_DATASET, name=_ENCODER, steps=_UPDATES, exclude_last=teacher_steps, store=opened)
    note("4/7 materialize")
    materialize(_DATASET, encoder=_ENCODER, store=opened)
    note("5/7 bc, on 10,000 of the teacher's steps")
    bc(_TABLE, name="demo-clone", demos=10_000, last=teacher_steps, store=opened)
    note("6/7 lcb, on all steps")
    lcb(_TABLE, name="demo-cautious", features=512, store=opened)
    note("7/7 evaluate")
    results = {
        "random": evaluate("demo-clone", episodes=_EPISODES, epsilon=1, store=opened),
        "teacher (as recorded)": score_summary(recording.score[recording.final_policy]),
        "BC": evaluate("demo-clone", episodes=_EPISODES, store=opened),
        "Rep-LCB": evaluate("demo-cautious", episodes=_EPISODES, store=opened),
    }
    return {
        "game": game.name,
        "scores": [
            {"policy": name, "mean": result["mean"], "ci95": result["ci95"], "episodes": len(result["scores"])}
            for name, result in results.items()
        ],
        "python": [
            "import phistore",
            f"table = phistore.Store({str(opened.root)!r}).features({_TABLE!r})",
            "table.phi[:256]  # float32 [256, 8192]",
        ],
    }
