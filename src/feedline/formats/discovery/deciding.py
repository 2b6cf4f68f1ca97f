"""Choosing among the proposals of all formats."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from feedline.errors import FormatError
from feedline.formats.discovery.archives import beside_its_splits, inside_archives
from feedline.formats.discovery.listing import unread_images
from feedline.formats.discovery.splits import choose_split, split_kind
from feedline.formats.discovery.survey import IMAGES, Format, Proposal, Survey
from feedline.io import fs
from feedline.io.urls.typed import shown
from feedline.util.wording import some

_MAX_DESCENT = 4
_OTHER_ARCHIVES = re.compile(r"\.(7z|rar|tar\.(zst|lz4)|(zip|7z)\.001)$", re.IGNORECASE)
#: The format that proposes itself for any tar.
_TAR_FORMAT = "webdataset"


@dataclass(frozen=True)
class Candidate:
    format: str
    proposal: Proposal
    #: What it was proposed for, which may lie below the path that the user gave.
    survey: Survey

    def opening(self) -> Survey:
        """The survey to open: with the proposal's arguments, unless the user gave others."""
        survey, options = self.survey, dict(self.proposal.options)
        if path := options.pop("path", None):
            survey = survey.at(path, survey.split)
        return replace(survey, options={**options, **survey.options}) if options else survey

    def call(self, given: Survey) -> str:
        """The call that chooses it, in place of the user's."""
        options = dict(self.proposal.options)
        own = self.opening() if options.pop("path", None) else given
        arguments = {"split": own.split, "format": self.format, **options}
        written = [f"{key}={value!r}" for key, value in arguments.items() if value is not None]
        return f"fl.open({', '.join([repr(shown(own.where)), *written])})"


def decide(given: Survey, formats: Mapping[str, Format]) -> list[Candidate]:
    """The winner, and after it the other ways to open the data. Empty if there is none."""
    survey: Survey | None = beside_its_splits(given)
    for _ in range(_MAX_DESCENT):
        if survey is None:
            break
        candidates = _proposed(survey, formats)
        if not _is_settled(candidates, formats) and (inside := inside_archives(survey)):
            candidates = _proposed(survey := inside, formats)
            # An archive may hold only archives, as ImageNet's does.
            if not _is_settled(candidates, formats) and (inside := inside_archives(survey)):
                candidates = _proposed(survey := inside, formats)
        if candidates:
            best = _best(candidates, formats)
            if len(best) > 1:
                ways = "".join(f"\n  {c.call(given)}  # {c.proposal.evidence}" for c in best)
                raise FormatError(f"{survey.where} can be read in several ways. Choose one:{ways}")
            return [*best, *(c for c in candidates if c is not best[0] and not c.proposal.refuses)]
        survey = _step_down(survey)
    return []


def _proposed(survey: Survey, formats: Mapping[str, Format]) -> list[Candidate]:
    candidates = []
    for name, module in formats.items():
        for proposal in module.propose(survey):
            candidates.append(Candidate(name, proposal, survey))
            if proposal.final:
                return candidates[-1:]
    return candidates


def _is_settled(candidates: list[Candidate], formats: Mapping[str, Format]) -> bool:
    """Whether the samples lie in files of their own format, so that archives do not matter."""
    if list(formats) == [_TAR_FORMAT]:
        return True
    others = (c.proposal for c in candidates if c.format != _TAR_FORMAT and not c.proposal.weak)
    return any(
        own.final or (IMAGES not in own.explains and not _is_whole(own, candidates))
        for own in others
    )


def _is_whole(proposal: Proposal, candidates: list[Candidate]) -> bool:
    return set(proposal.explains) >= set(candidates[0].survey.paths)


def _best(candidates: list[Candidate], formats: Mapping[str, Format]) -> list[Candidate]:
    """Prefers those that take the user's arguments, then the sure ones, then the most complete."""
    given = candidates[0].survey.options
    pool = [c for c in candidates if given.keys() <= formats[c.format].OPTIONS] or candidates
    pool = [c for c in pool if _is_asked_for(c.proposal.options, given)] or pool
    pool = [c for c in pool if not c.proposal.weak] or pool

    def beats(one: Candidate, other: Candidate) -> bool:
        return _covers(one, other) and not _covers(other, one)

    return [c for c in pool if not any(beats(other, c) for other in pool)]


def _is_asked_for(options: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    return bool(options) and all(given.get(key) == value for key, value in options.items())


def _covers(one: Candidate, other: Candidate) -> bool:
    """Whether it explains all that the other does."""
    own = set(one.proposal.explains)

    def is_explained(path: str) -> bool:
        parts = path.split("/")
        return any("/".join(parts[:count]) in own for count in range(len(parts), 0, -1))

    everything = own >= set(one.survey.paths)
    return everything or all(map(is_explained, other.proposal.explains))


def _step_down(survey: Survey) -> Survey | None:
    """Into the folder of the split asked for, or into the only folder, as archives unpack."""
    folders, split = survey.children.folders, survey.split
    splits = [folder for folder in folders if split_kind(folder) or folder == split]
    if len(splits) > 1 or (splits and len(folders) > 1):
        chosen, split = choose_split(survey.where, splits, split), None
    elif len(folders) == 1:
        chosen = folders[0]
    else:
        return None
    return survey.at(fs.join(survey.paths[0], chosen), split)


def unknown_format(survey: Survey, formats: list[str]) -> FormatError:
    if survey.folder and (unread := unread_images(survey.folder)):
        return FormatError(f"{survey.where} holds only {unread}")
    found = [*survey.children.folders, *map(os.path.basename, survey.files)]
    if packed := [name for name in found if _OTHER_ARCHIVES.search(name)]:
        return FormatError(
            f"{survey.where}: unpack {some(packed, 3)} first. feedline reads archives in place "
            "only if they are zip or tar files, plain or compressed with gzip, bzip2 or xz."
        )
    return FormatError(
        f"{survey.where} holds no images and no dataset that feedline knows "
        f"({f'it has {some(found)}' if found else 'it is empty'}). "
        f"The formats are {some(formats, 40)}; format= shows why one does not fit. For any other, "
        "pass fl.from_sequence an object whose __getitem__ reads a sample."
    )
