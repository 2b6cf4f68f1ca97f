"""A store in object storage, which cannot append to a file, and renames one by copying it.

A shard is written in the cache folder, uploaded once it is whole, and deleted. Its log follows it
up, so a run on any machine knows which shards are done. Only the shards that replace a finished
store go to WORK first.
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from feedline.errors import ArgumentError, StorageError
from feedline.formats.store.manifest import INDEX, WORK, Job, Manifest, shard_names
from feedline.io import fs
from feedline.io.cache.folder import cache_folder, label, make_folder, section
from feedline.io.remote.traffic import StoragePool
from feedline.io.urls.site import Url
from feedline.store.blocks import Block
from feedline.store.folder import StoreFolder
from feedline.store.identity import differences
from feedline.store.shard_writer import ShardWriter
from feedline.util.digest import digest


class BucketFolder(StoreFolder):
    def __init__(self, url: Url) -> None:
        if url.site.is_web:
            raise ArgumentError(f"{url} is on a web server, which feedline can only read")
        self._url = url
        self._site, self._remote = url.site, url.site.remote
        uploads = section(cache_folder(), "uploads")
        super().__init__(url, uploads / digest(self._remote.endpoint, url) / WORK)
        self._uploader = StoragePool(1, "feedline-upload")
        self._upload: Future[None] | None = None
        #: The names of the logs that earlier runs have uploaded.
        self.logged: set[str] = set()
        self._target: str = url
        #: Says which unfinished store the files on this machine belong to.
        self._attempt = self.work.with_name("job")

    def __reduce__(self) -> tuple[Any, ...]:
        return BucketFolder, (self._url,)

    def manifest(self) -> Manifest | None:
        self._site.forget()
        self._site.require_listing(self.path)
        return super().manifest()

    def has_file(self, path: str) -> bool:
        """One storage may go by several schemes, as s3 and s3a."""
        folder = path.rpartition("/")[0].removesuffix(f"/{WORK}")
        return fs.is_url(path) and folder.partition("://")[2] == self.path.partition("://")[2]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Against the processes of this machine. Object storage has no locks."""
        make_folder(self.work.parent)
        label(self.work.parent, self.path)
        with super().locked(), self._uploader:
            try:
                yield
            except Exception:
                self._uploader.shutdown()  # Unlike Ctrl-C, it lets the last whole shard arrive.
                raise

    def recall(self, found: Manifest) -> None:
        def download(url: str) -> None:
            log = self.work / url.rpartition("/")[2]
            log.with_suffix(".part").unlink(missing_ok=True)
            log.with_suffix("").unlink(missing_ok=True)
            log.write_bytes(fs.read_bytes(url))

        self.work.mkdir(exist_ok=True)
        # Another machine may have put another attempt in the place of the one that this one began.
        if not self._attempt.exists() or self._attempt.read_text() != self._attempt_in(found):
            super()._clear_work()
        self.logged = {name for name in self._work_files() if name.endswith(".log")}
        list(fs.each(download, [fs.join(self.path, WORK, name) for name in self.logged]))

    def begin(self, job: Job, found: Manifest | None, resume: bool) -> None:
        super().begin(job, found, resume)
        self._target = self._written_to(found)
        self._attempt.write_text(self._attempt_in(self.manifest()))

    def tidy(self, found: Manifest) -> Manifest:
        self._site.forget()
        return super().tidy(found)

    def writer(self, name: str, spans: list[range]) -> ShardWriter:
        return _UploadedShard(self.work / name, spans, self)

    def mark(self) -> bytes:
        self._site.forget()
        return super().mark()

    @contextlib.contextmanager
    def sole_writer(self, name: str, spans: list[range]) -> Iterator[ShardWriter]:
        """In a folder of its own. A second writer could only upload the same bytes."""
        own, log = BucketFolder(self._url), f"{name}.log"
        with tempfile.TemporaryDirectory(prefix="feedline-") as work, own._uploader:
            own.work = Path(work)
            own._target = own._written_to(own.manifest())
            if fs.is_file(url := fs.join(self.path, f"{WORK}/{log}")):
                own.logged = {log}
                (own.work / log).write_bytes(fs.read_bytes(url))
            yield own.writer(name, spans)
            own._await_upload()

    def uploaded_size(self, name: str) -> int | None:
        return fs.size(url) if fs.is_file(url := fs.join(self._target, name)) else None

    def upload(self, shard: Path, log: Path) -> None:
        """While the next shard is being made, so that the disk holds at most two."""

        def send() -> None:
            self._remove([f"{WORK}/{log.name}"])  # A log never describes another shard.
            self._remote.upload(shard, f"{self._target}/{shard.name}")
            self._write(f"{WORK}/{log.name}", log.read_bytes())
            shard.unlink()

        self._await_upload()
        self._upload = self._uploader.submit(send)

    def _await_upload(self) -> None:
        if self._upload:
            self._upload.result()

    def _attempt_in(self, found: Manifest | None) -> str:
        return digest(found and self.unfinished(found))

    def _written_to(self, found: Manifest | None) -> str:
        return super()._written_to(found) if found and found["complete"] else self.path

    def _add_index(self, job: Job, sizes: list[int], index: bytes) -> None:
        self._await_upload()
        found = self.manifest()
        begun = found and (self.unfinished(found) or found)
        uploaded = [self.uploaded_size(name) for name in shard_names(job["shards"])]
        if not begun or differences(begun["job"], job, of_files=False) or uploaded != sizes:
            raise StorageError(
                f"something else changed {self.path} while the store was written to it. Let one "
                "machine prepare it, and run the same again."
            )
        self._remote.write(f"{self._target}/{INDEX}", index)

    def _move_out(self, names: list[str]) -> None:
        def move(name: str) -> None:
            self._remote.move(f"{self.path}/{WORK}/{name}", f"{self.path}/{name}")

        if names:
            list(fs.in_parallel("Moving", move, names))

    def _work_files(self) -> list[str]:
        self._site.forget()
        return super()._work_files()

    def _clear_work(self) -> None:
        super()._clear_work()
        self._remove([f"{WORK}/{name}" for name in self._work_files()])
        self.logged = set()

    def _write(self, name: str, content: bytes) -> None:
        self._remote.write(f"{self.path}/{name}", content)

    def _remove(self, names: list[str]) -> None:
        self._remote.remove(f"{self.path}/{name}" for name in names)


class _UploadedShard(ShardWriter):
    def __init__(self, path: Path, spans: list[range], folder: BucketFolder) -> None:
        super().__init__(path, spans)
        self._folder = folder

    def recover(self, is_current: Callable[[Block], bool]) -> None:
        if self._log.name in self._folder.logged:
            self.read_log(is_current)
            if not self.remaining and self._folder.uploaded_size(self.path.name) == self.size:
                return
        elif self.path.exists():  # Its upload was cut short. Sealing it again repeats that.
            self.path.replace(self._part)
        super().recover(is_current)

    def _seal_if_whole(self) -> None:
        super()._seal_if_whole()
        if not self.remaining:
            self._folder.upload(self.path, self._log)
