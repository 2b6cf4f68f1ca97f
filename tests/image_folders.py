"""Small image files for the tests of datasets."""

import zlib

from pictures import encoded, noise


def picture(name, size=(8, 6), mode="RGB", format=None):
    """A file's bytes, with pixels that depend on its name."""
    pixels = noise(size[1], size[0], 3 if mode == "RGB" else 1, zlib.crc32(str(name).encode()))
    return encoded(pixels, format or ("PNG" if str(name).lower().endswith(".png") else "JPEG"))


def write(root, *names, **options):
    for name in names:
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture(name, **options))
    return root


def labels(data):
    return data.column("label").tolist()


def images_by_row(fetched):
    """What a worker would see in each row."""
    rows = [row for group in fetched.images for row in group.rows]
    assert sorted([*rows, *fetched.errors]) == list(range(fetched.count))
    return fetched.copied_images()
