"""TFRecord files of tf.train.Example: plain, GZIP or ZLIB."""

import re
from collections.abc import Iterator
from functools import partial

from feedline.data.source import Source
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.records import examples
from feedline.formats.records.finding import ShardFinder
from feedline.formats.records.index.scanning import starts_as
from feedline.formats.records.scanned import ScannedShards
from feedline.formats.records.values import Framing

OPTIONS = examples.OPTIONS | {"check_crc"}

_FINDER = ShardFinder(
    "TFRecord",
    re.compile(
        r"(\.(tfrecords?|tfrec|records?)(-\d+)?|(?<!parquet)(?<!_record)[-_]\d+-of-\d+)(\.(gz|zz|zlib))?$",
        re.IGNORECASE,
    ),
    partial(starts_as, Framing.TFRECORD),
    may_be_empty=True,
)


def propose(survey: Survey) -> Iterator[Proposal]:
    return _FINDER.propose(survey)


def open_source(request: Request) -> Source:
    files, framing = _FINDER.of_split(request, checked=False), framing_for(request)
    others = (ScannedShards(split, framing) for split in _FINDER.other_splits(request, files))
    shards = ScannedShards(files, framing, check=_FINDER.require_shards)
    return examples.open_examples(request, shards, others)


def framing_for(request: Request) -> Framing:
    checked = request.options.get("check_crc", True)
    return Framing.TFRECORD if checked else Framing.UNCHECKED_TFRECORD
