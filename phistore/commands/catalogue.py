"""`list`, `show`, `verify` and `delete`."""

import builtins
import importlib.util
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from phistore.errors import PhistoreError

if TYPE_CHECKING:
    from phistore.featurestore.artifact import Artifact
    from phistore.featurestore.store import Store, StoreLike


def summary(artifact: "Artifact") -> dict[str, Any]:
    """What every command that makes an artifact returns."""
    from phistore.featurestore.names import split

    environment = artifact.spec.environment
    layout = {"layout": "expanded" if "phi" in artifact.layout else "compact"} if artifact.kind == "table" else {}
    return {
        "name": split(artifact.ref)[0],
        "ref": artifact.ref,
        "kind": artifact.kind,
        "id": artifact.id,
        "environment": environment.name if environment else None,
        "bytes": artifact.size,
        "path": str(artifact.folder),
        "config": artifact.config,
        **layout,
        **{key: value for key, value in artifact.details.items() if key != "spec"},
    }


def list(*, store: "StoreLike" = None) -> builtins.list[dict[str, Any]]:
    """List every version of every name, and unfinished work.

    Args:
        store: The store.
    """
    from phistore.featurestore.job import unfinished
    from phistore.featurestore.store import Store

    opened = Store(store)
    rows, jobs = [], unfinished(opened)  # jobs first, or one that finished meanwhile would be in neither part
    for name in opened.labels.names():
        try:
            for row in _versions(opened, name):
                rows.append(row)
        except PhistoreError as error:
            rows.append({"name": name, "status": "unreadable", "error": str(error)})
    return rows + [{**job, "status": "unfinished"} for job in jobs]


def _versions(store: "Store", name: str) -> Iterator[dict[str, Any]]:
    from phistore.featurestore.artifact import Artifact

    if not (label := store.labels.get(name)):
        return
    for version in label.versions:
        try:
            row = summary(Artifact.open(store.root, label.kind, version.id, version.ref))
        except PhistoreError:
            if (now := store.labels.get(name)) and any(other.id == version.id for other in now.versions):
                raise
            continue  # it was deleted meanwhile
        kept = {key: row.get(key) for key in ("name", "ref", "kind", "id", "environment", "steps", "bytes")}
        yield {**kept, "created": version.created, "status": "current" if version is label.versions[-1] else "older"}


def show(name: str, *, store: "StoreLike" = None) -> dict[str, Any]:
    """Describe an artifact: its parents, children, config and size, and a dataset's returns by checkpoint.

    Args:
        name: Its name, with or without a version.
        store: The store.
    """
    from phistore.featurestore.rows import Episodes
    from phistore.featurestore.store import Store

    opened = Store(store)
    artifact = opened.artifact(name)
    label, version = opened.find(artifact.ref)
    result = {
        **summary(artifact),
        "created": version.created,
        "versions": [other.ref for other in label.versions],
        "parents": [*version.parents.values()],
        "children": opened.children(artifact.ref),
        "spec": artifact.details["spec"],
    }
    if artifact.kind in ("dataset", "table"):
        episodes = Episodes.read(artifact if artifact.kind == "dataset" else artifact.parent("dataset"))
        result["checkpoints"] = episodes.by_checkpoint("clipped_return" if artifact.spec.clipped_rewards else "return")
    return result


def verify(name: str | None = None, *, store: "StoreLike" = None) -> dict[str, Any]:
    """Check every checksum of an artifact and its ancestors, and encode a sample of a table's states again.

    Args:
        name: By default, the whole store.
        store: The store.
    """
    from phistore.featurestore.store import Store
    from phistore.progress import bar

    opened = Store(store)
    if name is None and not opened.labels.names():
        raise PhistoreError(f"{opened.root} has nothing to verify; is --store or PHISTORE_HOME right?")
    refs = [opened.artifact(name).ref] if name else [v.ref for label in opened.labels.all() for v in label.versions]
    artifacts = _with_ancestors(opened, refs)
    problems = []
    with bar("verify", sum(artifact.size for artifact in artifacts), "bytes") as progress:
        for artifact in artifacts:
            for file in artifact.files:
                try:
                    artifact.check(file, progress.update)
                except PhistoreError as error:
                    problems.append(error)
    if problems:
        others = f" So are {len(problems) - 1} more files." if len(problems) > 1 else ""
        raise type(problems[0])(f"{problems[0]}{others}")
    return {
        "ok": True,
        "artifacts": [artifact.ref for artifact in artifacts],
        "files": sum(len(artifact.files) for artifact in artifacts),
        "bytes": sum(artifact.size for artifact in artifacts),
        "reencoded": {artifact.ref: _reencode(artifact) for artifact in artifacts if artifact.kind == "table"},
    }


def _with_ancestors(store: "Store", refs: builtins.list[str]) -> builtins.list["Artifact"]:
    found: dict[str, Artifact] = {}
    while refs:
        if (ref := refs.pop(0)) not in found:
            found[ref] = store.artifact(ref)
            refs += store.find(ref)[1].parents.values()
    return [*found.values()]


def _reencode(table: "Artifact") -> float | str:
    """The largest difference found, or why the encoder cannot run."""
    from phistore.featurestore.table import Table
    from phistore.models.agent import EMBEDDING_TOLERANCE, Featurizer

    encoder = table.parent("encoder")
    if "recipe" not in encoder.config:
        return "skipped: the encoder is your own"
    if importlib.util.find_spec("keras") is None:
        return "skipped: the train extra is not installed"
    difference = Featurizer(encoder).difference(Table(table))
    if difference > EMBEDDING_TOLERANCE:
        raise PhistoreError(
            f"{table.folder} differs by {difference:.3g} from what its encoder gives now; "
            f"the tolerance is {EMBEDDING_TOLERANCE}. Delete {table.ref} and materialize it again."
        )
    return difference


def delete(name: str, *, cascade: bool = False, store: "StoreLike" = None) -> dict[str, Any]:
    """Delete one version, or with a bare name all of them. What others were made from is refused.

    Args:
        name: Such as fourier@2, or fourier.
        cascade: Also delete everything that was made from it.
        store: The store.
    """
    from phistore.featurestore.removal import remove
    from phistore.featurestore.store import Store

    return {"deleted": remove(Store(store), name, cascade)}
