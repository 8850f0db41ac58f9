"""Making an artifact: one writer for a name, work that survives a crash, and publishing in one step.

    work/NAME/KEY/job.json    what is being made
                  out/        the artifact's files; moved to KIND/ID once its manifest is written
                  result.json the id, so that a crash while publishing costs no work

KEY is a hash of the job's inputs. The name is written last, so nothing half-made can be opened.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from phistore.errors import PhistoreError
from phistore.featurestore.artifact import FOLDERS, MANIFEST, Artifact, Kind, is_published
from phistore.featurestore.files import digest, measure, read_json, write_json
from phistore.featurestore.locks import locked
from phistore.featurestore.names import Label, Version, split
from phistore.featurestore.places import Place, files_under, matching, move_tree, remove_tree, sync_folder
from phistore.featurestore.store import Store
from phistore.progress import note
from phistore.spec import Json


def work_folder(store: Store, name: str) -> Place:
    return store.root / "work" / name.replace(":", "+")


def clear_work(folder: Place) -> None:
    remove_tree(folder)
    if isinstance(folder, Path):
        with contextlib.suppress(OSError):  # other jobs of this name have unfinished work
            folder.parent.rmdir()


def unfinished(store: Store) -> list[Json]:
    """The jobs that are running, or that stopped and can be resumed."""
    found = []
    for path in matching(store.root / "work", "*/*/job.json"):
        with contextlib.suppress(FileNotFoundError):  # it finished meanwhile
            found.append(read_json(path))
    return found


@dataclass(frozen=True)
class Job:
    store: Store
    kind: Kind
    name: str
    origin: str
    parents: tuple[Artifact, ...]
    key: str
    work: Place

    @property
    def out(self) -> Place:
        return self.work / "out"

    def label(self) -> Label:
        label = self.store.labels.get(self.name) or Label(self.name, self.kind, self.origin)
        if (label.kind, label.origin) != (self.kind, self.origin):
            raise PhistoreError(
                f"The name {self.name} is taken by the {label.kind} made from {label.origin}, and this is the "
                f"{self.kind} from {self.origin}. Choose another name, or run: phistore delete {self.name}"
            )
        return label

    def finished(self) -> Artifact | None:
        """The result of an earlier run of this very job, if there is one."""
        ids = [version.id for version in self.label().versions if self.key in version.keys]
        with contextlib.suppress(FileNotFoundError):
            result = read_json(self.work / "result.json")
            ids += [result["id"]] if result["key"] == self.key else []
        artifact = next(filter(None, map(self.adopt, ids)), None)
        if artifact:
            note(f"{artifact.ref} is already made.")
        return artifact

    def adopt(self, id: str) -> Artifact | None:
        """Give this job's name to an id, if the store has it."""
        if not is_published(self.store.root / FOLDERS[self.kind] / id):
            return None
        artifact = self._name(id)
        self.clear()
        return artifact

    def begin(self) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        for leftover in self.work.glob("**/.*.partial"):
            leftover.unlink(missing_ok=True)
        write_json(self.work / "job.json", {"name": self.name, "kind": self.kind})

    def publish(
        self,
        id: str,
        config: Json,
        details: Json,
        layout: Json | None = None,
        files: dict[str, Json] | None = None,
        keep_work: bool = False,
    ) -> Artifact:
        """Make `out` an artifact. `files` lists those to keep, already measured; by default, all of them."""
        present = files_under(self.out)
        present.pop(MANIFEST, None)
        if files is None:
            files = {name: measure(path) for name, path in present.items()}
        for name in present.keys() - files.keys():
            present[name].unlink()
        parents = {parent.kind: parent.id for parent in self.parents}
        folder = self.store.root / FOLDERS[self.kind] / id
        artifact = Artifact(self.name, folder, self.kind, id, parents, config, details, layout or {}, files)
        write_json(self.out / MANIFEST, artifact.manifest())
        write_json(self.work / "result.json", {"id": id, "key": self.key})
        sync_folder(self.out)
        named = self._name(id)
        if not keep_work:
            self.clear()
        return named

    def _name(self, id: str) -> Artifact:
        folder = self.store.root / FOLDERS[self.kind] / id
        with locked(self.store):
            for parent in self.parents:
                if not self.store.labels.get(split(parent.ref)[0]) or self.store.find(parent.ref)[1].id != parent.id:
                    raise PhistoreError(f"{parent.ref} was deleted while {self.name} was being made from it.")
            if not is_published(folder):
                folder.parent.mkdir(exist_ok=True)
                move_tree(self.out, folder, last=MANIFEST)
                sync_folder(folder.parent)
            label = self.label()
            version = self._version(label, id)
            keys = version.keys if self.key in version.keys else [*version.keys, self.key]
            versions = [*(other for other in label.versions if other is not version), replace(version, keys=keys)]
            if versions != label.versions:
                self.store.labels.put(replace(label, versions=versions))
        return Artifact.open(self.store.root, self.kind, id, version.ref)

    def clear(self) -> None:
        clear_work(self.work)

    def _version(self, label: Label, id: str) -> Version:
        parents: dict[str, str] = {parent.kind: parent.ref for parent in self.parents}
        for version in label.versions:
            if (version.id, version.parents) == (id, parents):
                return version
        label.issued += 1
        ref = f"{parents['dataset']}:{parents['encoder']}" if self.kind == "table" else f"{self.name}@{label.issued}"
        return Version(ref, id, parents, datetime.now(UTC).isoformat(timespec="seconds"))


@contextlib.contextmanager
def job(
    store: Store,
    kind: Kind,
    name: str,
    parents: tuple[Artifact, ...],
    inputs: Any,
    origin: str | None = None,
    stamp: Any = None,
) -> Iterator[Job]:
    """Hold `name` while it is made from `parents` and `inputs`, a JSON value.

    A change in `stamp` makes the result stale but keeps the unfinished work, whose parts carry their own stamps.
    """
    key = digest(kind, [(parent.ref, parent.id) for parent in parents], inputs)
    origin = origin or split(parents[0].ref)[0]
    this = Job(store, kind, name, origin, parents, digest(key, stamp), work_folder(store, name) / key)
    this.label()
    with locked(store, name):
        try:
            yield this
        except PhistoreError:
            if not any(this.work.glob("**/receipts/*.json")) and not any(this.work.glob("checkpoint*")):
                this.clear()  # bad input, and nothing worth resuming
            raise
