"""Writes small files in the record formats, with none of feedline's code."""

import gzip
import io
import json
import struct
import tarfile

import google_crc32c
from pictures import encoded, noise


def picture(seed, format="JPEG", size=(12, 16)):
    return encoded(noise(*size, seed=seed), format)


def varint(value):
    value &= 2**64 - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def nested(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


def example(features):
    """A serialised tf.train.Example. An empty list counts as floats."""
    entries = b""
    for key, values in features.items():
        values = values if isinstance(values, list) else [values]
        if not values or isinstance(values[0], float):
            feature = nested(2, nested(1, struct.pack(f"<{len(values)}f", *values)))
        elif isinstance(values[0], int):
            feature = nested(3, nested(1, b"".join(map(varint, values))))
        else:
            strings = (value.encode() if isinstance(value, str) else value for value in values)
            feature = nested(1, b"".join(nested(1, string) for string in strings))
        entries += nested(1, nested(1, key.encode()) + nested(2, feature))
    return nested(1, entries)


def checked(data):
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def framed(payload):
    return checked(struct.pack("<Q", len(payload))) + checked(payload)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def write_tfrecord(path, samples, compress=bytes):
    return write(path, compress(b"".join(framed(example(sample)) for sample in samples)))


def write_tar(path, members, compress=bytes, format=tarfile.PAX_FORMAT):
    """`members` are (name, bytes or text) pairs."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as tar:
        for name, content in members:
            data = content.encode() if isinstance(content, str) else content
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return write(path, compress(file.getvalue()))


def write_parquet(path, columns, features=None, **options):
    import pyarrow as pa
    import pyarrow.parquet as pq

    described = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, metadata=described), path, **options)
    return path


def write_array_record(path, samples, options="group_size:1"):
    from array_record.python.array_record_module import ArrayRecordWriter

    path.parent.mkdir(parents=True, exist_ok=True)
    writer = ArrayRecordWriter(str(path), options)
    for sample in samples:
        writer.write(example(sample))
    writer.close()
    return path


def write_tfds(folder, name, splits, format="tfrecord", features=None, **info):
    """`splits` maps each name to its shards, which are lists of samples."""
    folder.mkdir(parents=True, exist_ok=True)
    for split, shards in splits.items():
        for number, samples in enumerate(shards):
            path = folder / f"{name}-{split}.{format}-{number:05}-of-{len(shards):05}"
            if format == "parquet":
                write_parquet(path, {"data": [example(sample) for sample in samples]})
            else:
                (write_array_record if format == "array_record" else write_tfrecord)(path, samples)
    listed = [
        {"name": split, "shardLengths": [str(len(shard)) for shard in shards]}
        for split, shards in splits.items()
    ]
    described = {"name": name, "version": folder.name, "fileFormat": format, "splits": listed}
    (folder / "dataset_info.json").write_text(json.dumps(described | info))
    if features:
        (folder / "features.json").write_text(json.dumps(features))
    return folder


def labelled(count, start=0):
    return [{"image": picture(i), "label": i} for i in range(start, start + count)]


def outcomes(data):
    """Each sample's label, or the message of its error."""
    from feedline.errors import SampleError

    def outcome(index):
        try:
            return data[index]["label"]
        except SampleError as error:
            return str(error)

    return [outcome(index) for index in range(len(data))]


def write_samples(path, columns):
    """Pictures with these values, in the format that the suffix names. A tar has them as JSON."""
    count = len(next(iter(columns.values())))
    rows = [{name: own[n] for name, own in columns.items()} for n in range(count)]
    images = [picture(n) for n in range(count)]
    if path.suffix == ".tar":
        pairs = (
            [(f"{n}.jpg", images[n]), (f"{n}.json", json.dumps(rows[n]))] for n in range(count)
        )
        return write_tar(path, [member for pair in pairs for member in pair])
    if path.suffix == ".tfrecord":
        filled = ({name: value for name, value in row.items() if value is not None} for row in rows)
        return write_tfrecord(path, [row | {"image": images[n]} for n, row in enumerate(filled)])
    if path.suffix == ".parquet":
        return write_parquet(path, {"image": images, **columns})
    import pyarrow as pa

    table = pa.table({"image": images, **columns})
    with pa.ipc.new_stream(str(write(path, b"")), table.schema) as file:
        file.write_table(table, max_chunksize=3)
    return path


def as_members(samples):
    return [
        member
        for i, sample in enumerate(samples)
        for member in [(f"{i}.jpg", sample["image"]), (f"{i}.cls", str(sample["label"]))]
    ]


def as_columns(samples):
    return {key: [sample[key] for sample in samples] for key in samples[0]}


SHARD_WRITERS = {
    "tfrecord": write_tfrecord,
    "gzip": lambda path, samples: write_tfrecord(path, samples, gzip.compress),
    "array_record": write_array_record,
    "tar": lambda path, samples: write_tar(path, as_members(samples)),
    "parquet": lambda path, samples: write_parquet(path, as_columns(samples), row_group_size=3),
}
