"""Decides whether the store at a place is served, finished, made again or refused, and does it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from feedline.data.classes import old_order_advice
from feedline.engine.bad_samples import sample_name
from feedline.errors import ArgumentError, FeedlineError, FormatError, SampleError
from feedline.executors.ray.settings import Ray
from feedline.formats.records.shards import Shards
from feedline.formats.records.source import noting_reads
from feedline.formats.store.manifest import Job, Manifest, description, read_index, stored_kinds
from feedline.order.cores import thread_count
from feedline.store.blocks import Block, BlockEncoder
from feedline.store.comparison import Difference, first_difference
from feedline.store.folder import StoreFolder
from feedline.store.identity import differences, may_lack_blending, stored_steps, ways_to_keep
from feedline.store.summary import Written, list_fields, summarise
from feedline.store.writing import Writing, bad_sample, source_stamps
from feedline.util.digest import digest
from feedline.util.texts import Texts
from feedline.util.wording import warn

_REPLACE = "Choose another folder, or replace it with overwrite=True (--overwrite)."


@dataclass(frozen=True)
class Update:
    folder: StoreFolder
    job: Job
    encoder: BlockEncoder
    ray: Ray | None
    #: As the user gave them, since Ray has a default of its own.
    given_threads: int | None
    #: How many bad samples may be left out. None where the first is an error.
    max_errors: int | None
    overwrite: bool

    @property
    def threads(self) -> int:
        return thread_count(self.given_threads)

    def run(self) -> Manifest:
        folder, data, read = self.folder, self.encoder.data, set[Shards]()
        found = self._found()
        stamps = source_stamps(data, self.threads, read)
        state = {"source_stamp": digest(stamps), "kernel_version": self.encoder.version}
        # Without the lock, so that a finished store may lie on a read-only disk.
        if found and folder.is_tidy(found) and not self._outdated(found, state):
            return found
        with folder.locked():
            found = self._found()
            if found and not folder.is_tidy(found):
                found = folder.tidy(found)
            cause = self._outdated(found, state) if found else None
            if found and not cause:
                return found
            names = Texts.pack(map(str, data.column("name")))
            writing = Writing(self.encoder, names, stamps, self.job["shards"], self.max_errors)
            if found and found["complete"]:
                self._rehearse(writing, read)
            if found and any(folder.has_file(path) for shards in read for path in shards.paths):
                raise ArgumentError(f"the data is read from {folder.path}. Choose another folder.")
            resume = self._can_resume(found, writing)
            with self._writers(writing) as write:
                if found and found["complete"] and not self._differences(found):
                    warn(f"preparing the store {folder.path} again: {cause}")
                folder.begin(self.job, found, resume)
                shards = write()
            if not any(block.length for shard in shards for block in shard):
                first = bad_sample(data, *shards[0][0].errors[0])
                raise SampleError(f"every sample is bad. {first}")
            facts, index = summarise(shards, names)
            facts = state | facts | {"lists": list_fields(self.encoder), "classes": data.classes}
            return folder.finish(self.job, facts, index, found)

    def _writers(self, writing: Writing) -> AbstractContextManager[Callable[[], list[list[Block]]]]:
        """Starts any actors, and gives the function that writes all shards."""
        if not self.ray:
            return nullcontext(partial(writing.all_shards, self.folder, self.threads))
        from feedline.store.on_actors import shards_on_actors

        return shards_on_actors(self.ray, self.given_threads, writing, self.folder)

    def _found(self) -> Manifest | None:
        found = self.folder.manifest()
        if found and found["complete"] and not self.overwrite:
            self._require_same_job(found)
        return found

    def _differences(self, found: Manifest) -> list[str]:
        stored = found["job"] | {"kinds": stored_kinds(found)}
        return differences(stored, self.job, self.encoder.data.spec.is_encoded)

    def _require_same_job(self, found: Manifest) -> None:
        if others := self._differences(found):
            data = self.encoder.data
            advice = ways_to_keep(found["job"], self.job, others)
            if "other data" in others and found.get("classes") != data.classes:
                advice += old_order_advice(data.classes)
            made = description(found["job"] | {"steps": stored_steps(found["job"])})
            raise ArgumentError(
                f"{self.folder.path} holds {'a' if found['complete'] else 'an unfinished'} store "
                f"made with {' and '.join(others)} ({made}).{advice} {_REPLACE}"
            )

    def _rehearse(self, writing: Writing, read: set[Shards]) -> None:
        """Also shows whether a function of the steps reads the store."""
        try:
            with noting_reads(read):
                writing.rehearse()
        except FeedlineError as error:
            error.add_note(
                f"The store {self.folder.path} is as it was. fl.open takes it unchecked."
            )
            raise

    def _outdated(self, found: Manifest, state: dict[str, Any]) -> str | None:
        """Why the store cannot be served as it is."""
        if not found["complete"] or self._differences(found):
            return "it is not the finished store that was asked for"
        if found.get("source_stamp") != state["source_stamp"]:
            return "the data has changed since it was made"
        if found.get("kernel_version") != state["kernel_version"]:
            return "this feedline's steps give other pixels"
        try:
            written = Written.of_store(found, read_index(self.folder.path, found))
        except (FormatError, KeyError, FileNotFoundError):
            return "some of its files are missing or damaged"
        of_files = self.encoder.data.spec.is_encoded
        if of_files and may_lack_blending(found["job"], self.job, written.names):
            return "transparent images are now blended on a background"
        if not (difference := first_difference(written, self.encoder, self.threads)):
            return None
        # An edited setting is like edited code: the store may be another experiment's.
        if not self.overwrite and (self.encoder.has_users_code or difference.cause):
            raise self._refusal(difference, "a store")
        return (
            f"the steps now give {sample_name(self.encoder.data, difference.sample)} another result"
        )

    def _can_resume(self, found: Manifest | None, writing: Writing) -> bool:
        """Refuses to throw much work away unasked."""
        if not found or not (begun := self.folder.unfinished(found)):
            return False
        precious = not self.overwrite and self.folder.holds_much_work(found)
        if self._differences(begun):
            if precious:
                self._require_same_job(begun)
            return False
        self.folder.recall(found)
        written = Written.of_blocks(writing.logged(self.folder), writing.names)
        difference = first_difference(written, self.encoder, self.threads)
        if difference and precious:
            raise self._refusal(difference, "an unfinished store")
        return not difference

    def _refusal(self, difference: Difference, what: str) -> ArgumentError:
        sample = sample_name(self.encoder.data, difference.sample)
        if difference.cause:
            why = f"{sample}, which it has, is bad now: {difference.cause.rstrip('.')}"
        elif difference.repeats:
            why = (
                f"the steps now give {sample} another result. A setting, a file or a library that "
                "they use has changed"
            )
        else:
            why = (
                f"the steps give {sample} another result each time, so nothing tells whether it is "
                "up to date. A function with pure=True must repeat its result bit for bit; fl.open "
                "takes a finished store unchecked"
            )
        return ArgumentError(f"{self.folder.path} holds {what}, but {why}. {_REPLACE}")
