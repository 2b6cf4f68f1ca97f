"""The folder of a store: whose it is, who may write to it, and its changes of state.

Only files with the names that a manifest of ours implies are ever replaced or deleted.

A store is written beside the one that it replaces. One write of the manifest then makes it the
store, and only after that are its files moved over the old ones. Readers find each file in either
place meanwhile, so there is no moment without a whole store.
"""

import contextlib
import json
import re
import uuid
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from feedline.errors import ArgumentError
from feedline.formats.store.manifest import (
    INDEX,
    MANIFEST,
    MOVING,
    WORK,
    Job,
    Manifest,
    new_manifest,
    read_manifest,
    shard_names,
)
from feedline.io import fs
from feedline.io.paths import STORE_LOCK
from feedline.store.shard_writer import ShardWriter, flush_to_disk
from feedline.util.progress import progress
from feedline.util.wording import some

_MARK = f"{WORK}/mark"
_LAST_WRITER_SECONDS = 30
_FALSE_START_BYTES = 64 << 20
#: The manifest of a store that is being written beside a finished one.
_NEXT = f"{WORK}/{MANIFEST}"
WORK_FILE = re.compile(
    r"data-\d{5}-of-\d{5}\.tfrecord(\.part|\.log|\.lock)?|draft|feedline-store\.(json|index)"
)


class StoreFolder:
    """A folder on a disk. `BucketFolder` overrides what object storage does in another way."""

    def __init__(self, path: str, work: Path | None = None) -> None:
        """`work` is the folder on this machine in which shards are written."""
        self.path, self.work = path, work or Path(path, WORK)

    def manifest(self) -> Manifest | None:
        """None where there is no store yet. Refuses a folder that holds anything else."""
        if fs.is_file(self.path):
            raise ArgumentError(f"{self.path} is a file, and a store is a folder")
        # Listed first: another process writes the manifest before any file that is not hidden.
        names = fs.names_in(self.path) if fs.is_dir(self.path) else []
        if self._holds(MANIFEST):
            return read_manifest(self.path)
        if others := [name for name in names if name[0] != "." and name != "lost+found"]:
            raise ArgumentError(
                f"{self.path} is not a store, and already holds {some(others, 3)}. feedline "
                "leaves it as it is: choose a new or empty folder."
            )
        return None

    def unfinished(self, found: Manifest) -> Manifest | None:
        """The manifest of a store that was begun here: `found` itself, or its replacement's."""
        if not found["complete"]:
            return found
        return read_manifest(fs.join(self.path, WORK)) if self._holds(_NEXT) else None

    def is_tidy(self, found: Manifest) -> bool:
        """Whether the run that finished this store left nothing undone."""
        if MOVING in found:
            return False
        return not (found["complete"] and self._work_files()) or self._holds(_NEXT)

    def holds_much_work(self, found: Manifest) -> bool:
        """Whether an unfinished store is more than a false start, which anything may replace."""
        folders = {str(self.work), self._written_to(found)}
        files = [fs.join(folder, name) for folder in folders for name in fs.glob(folder, "data-*")]
        return sum(map(fs.size, files)) > _FALSE_START_BYTES

    def has_file(self, path: str) -> bool:
        """Whether a path leads to a file of this folder."""
        places = () if fs.is_url(path) else (Path(path), Path(path).resolve())
        folders = (p.parent.parent if p.parent.name == WORK else p.parent for p in places)
        return any(folder.exists() and folder.samefile(self.path) for folder in folders)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Waits for any other writer. The system frees the lock of one that is killed."""
        self.work.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.work.with_name(STORE_LOCK))
        with progress(f"Waiting for another process to prepare {self.path}") as advance:
            while not lock.is_locked:
                with contextlib.suppress(Timeout):
                    lock.acquire(timeout=1)
                advance(0)
        try:
            yield
        finally:
            lock.release()

    def recall(self, found: Manifest) -> None:
        """Puts the logs of an earlier run where `writer` reads them."""

    def begin(self, job: Job, found: Manifest | None, resume: bool) -> None:
        """Without `resume`, an unfinished store is deleted. A finished one stays as it is."""
        own = shard_names(found["job"]["shards"]) if found else []
        taken = set(shard_names(job["shards"])) - set(own)
        if in_the_way := sorted(filter(self._holds, taken)):
            raise ArgumentError(
                f"{self.path} holds {some(in_the_way, 3)}, which feedline did not write and the "
                "new store would replace. Move that away, or choose another folder."
            )
        self.work.mkdir(exist_ok=True)
        if resume:
            return
        self._clear_work()
        replaces = bool(found and found["complete"])
        if found and not replaces:
            self._remove([*own, INDEX])
        begun = new_manifest(job, complete=False, attempt=uuid.uuid4().hex)
        self._write_manifest(_NEXT if replaces else MANIFEST, begun)

    def writer(self, name: str, spans: list[range]) -> ShardWriter:
        return ShardWriter(self.work / name, spans)

    @contextlib.contextmanager
    def marked(self) -> Iterator[bytes]:
        """Lets other machines write shards. By `mark` they tell that they see this very folder."""
        self.work.mkdir(exist_ok=True)
        self._write(_MARK, mark := uuid.uuid4().bytes)
        try:
            yield mark
        finally:
            with contextlib.suppress(OSError):
                self._remove([_MARK])
                for lock in self.work.glob("*.lock"):  # Those who have started are about to stop.
                    with FileLock(lock, _LAST_WRITER_SECONDS):
                        pass
                self.work.rmdir()  # Unless it holds shards.

    def mark(self) -> bytes:
        return fs.read_bytes(fs.join(self.path, _MARK))

    @contextlib.contextmanager
    def sole_writer(self, name: str, spans: list[range]) -> Iterator[ShardWriter]:
        """On another machine, where a writer that was given up for lost may still be at work."""
        with FileLock(self.work / f"{name}.lock"):
            yield self.writer(name, spans)

    def finish(self, job: Job, facts: Manifest, index: bytes, found: Manifest | None) -> Manifest:
        """`found` is what was here before `begin`."""
        self._add_index(job, facts["shard_bytes"], index)
        replaced = found["job"]["shards"] if found and found["complete"] else 0
        manifest = new_manifest(job, complete=True, **facts) | {MOVING: replaced}
        self._write_manifest(MANIFEST, manifest)
        return self.tidy(manifest)

    def tidy(self, found: Manifest) -> Manifest:
        """Moves a finished store's files to their places, and removes what is left over."""
        if MOVING in found:
            found, names = dict(found), [*shard_names(found["job"]["shards"]), INDEX]
            self._remove([_NEXT])
            self._move_out([name for name in names if self._holds(f"{WORK}/{name}")])
            self._remove(sorted(set(shard_names(found.pop(MOVING))) - set(names)))
            self._write_manifest(MANIFEST, found)
        self._remove([_MARK])
        self._clear_work()
        with contextlib.suppress(OSError):  # It holds something that is not ours.
            self.work.rmdir()
        return found

    def _holds(self, name: str) -> bool:
        return fs.exists(fs.join(self.path, name))

    def _clear_work(self) -> None:
        for entry in self.work.glob("*"):
            if WORK_FILE.fullmatch(entry.name):
                entry.unlink()

    def _work_files(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError):  # Another process has just tidied up.
            names = fs.names_in(fs.join(self.path, WORK)) if self._holds(WORK) else []
            return [name for name in names if WORK_FILE.fullmatch(name)]
        return []

    def _write_manifest(self, name: str, manifest: Manifest) -> None:
        self._write(name, json.dumps(manifest, indent=1).encode() + b"\n")

    def _written_to(self, found: Manifest | None) -> str:
        """The folder in which whole shards wait until all are written."""
        return fs.join(self.path, WORK)

    def _add_index(self, job: Job, sizes: list[int], index: bytes) -> None:
        """Afterwards, every shard and the index are safely stored."""
        self._write(f"{WORK}/{INDEX}", index)

    def _move_out(self, names: list[str]) -> None:
        """From WORK. Each file is whole in one of its two places at any moment."""
        for name in names:
            (self.work / name).replace(Path(self.path, name))
        flush_to_disk(Path(self.path))

    def _write(self, name: str, content: bytes) -> None:
        """All of it or nothing."""
        self.work.mkdir(exist_ok=True)
        draft = self.work / "draft"
        draft.write_bytes(content)
        flush_to_disk(draft)
        flush_to_disk(draft.replace(Path(self.path, name)).parent)

    def _remove(self, names: list[str]) -> None:
        for name in names:
            Path(self.path, name).unlink(missing_ok=True)
