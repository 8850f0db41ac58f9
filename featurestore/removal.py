"""Deleting artifacts without breaking what was made from them."""

import shutil
from pathlib import Path

from phistore.errors import DamagedError, PhistoreError
from phistore.featurestore.artifact import FOLDERS, MANIFEST, REMADE
from phistore.featurestore.job import clear_work, work_folder
from phistore.featurestore.locks import locked
from phistore.featurestore.names import split
from phistore.featurestore.places import matching, remove_tree
from phistore.featurestore.store import Store


def remove(store: Store, ref: str, cascade: bool) -> list[str]:
    """Delete the versions that `ref` matches: all of them, and any unfinished work, for a bare name."""
    name, numbers = split(ref)
    whole = all(number is None for number in numbers)
    jobs = [path.parent for path in matching(work_folder(store, name), "*/job.json")] if whole else []
    try:
        label = store.labels.get(name)
    except DamagedError:
        if not whole:
            raise
        store.labels.remove(name)
        return [f"the damaged name {name}, but not its files"]
    if not jobs and not (label and any(version.matches(numbers) for version in label.versions)):
        store.find(ref)  # raises, with what the store does have
    with locked(store, name), locked(store):
        label = store.labels.get(name)
        refs = [version.ref for version in label.versions if version.matches(numbers)] if label else []
        dependants = _descendants(store, refs)
        needed_by = [one for one in dependants if store.find(one)[0].kind not in REMADE]
        if needed_by and not cascade:
            raise PhistoreError(
                f"{ref} is needed by {', '.join(needed_by)}. Delete those first, or all at once with --cascade."
            )
        deleted = [*dependants, *refs]
        for one in deleted:
            _unlabel(store, one)
        for work in jobs:
            clear_work(work)
    return deleted + [f"the unfinished work on {name}"] * bool(jobs)


def _descendants(store: Store, refs: list[str]) -> list[str]:
    """Children come before their parents, so that a crash midway leaves no orphan."""
    found: list[str] = []
    for ref in refs:
        for child in store.children(ref):
            found += [*_descendants(store, [child]), child]
    return list(dict.fromkeys(found))


def _unlabel(store: Store, ref: str) -> None:
    label, version = store.find(ref)
    label.versions.remove(version)
    store.labels.put(label)
    folder = store.root / FOLDERS[label.kind] / version.id
    if not folder.exists() or any(v.id == version.id for other in store.labels.all() for v in other.versions):
        return
    # A half-deleted artifact must never look published, or a later job would take it for finished.
    if isinstance(folder, Path):
        trash = folder.parent.parent / "work" / "_trash"
        remove_tree(trash)
        trash.parent.mkdir(exist_ok=True)
        shutil.rmtree(folder.rename(trash))
    else:
        (folder / MANIFEST).unlink(missing_ok=True)
        folder.remove_tree()
