"""Alpha, EXIF and bands come out as a viewer shows them, in whatever form an image arrives."""

import io

import numpy as np
import pytest
import tifffile
from pictures import encoded, images, noise, opened, photo, tiff, to_pil
from PIL import Image, ImageOps
from record_files import write_tfrecord

import feedline as fl

decode = fl.Pipeline(fl.Decode())


def turned(pixels, orientation, format="JPEG", **options):
    (exif := Image.Exif())[0x0112] = orientation
    return encoded(pixels, format, exif=exif, **options)


def in_every_form(file, *steps):
    """The results for a file, its Pillow image, that as a dataset's item and as a Map's result."""
    pipeline = fl.Pipeline(steps)
    loaded = opened(file)
    loaded.load()
    return [
        pipeline(file),
        pipeline(opened(file)),
        pipeline(loaded),
        images(fl.from_sequence([opened(file)]), steps)[0],
        images(fl.from_sequence([file, opened(file)]), steps)[1],
        images(fl.from_arrays([opened(file)]), steps)[0],
        fl.Pipeline(fl.Map(opened), steps)(file),
    ]


@pytest.mark.parametrize("background", [255, 0, (10, 200, 90)])
@pytest.mark.parametrize("channels", [2, 4])
def test_every_colour_and_opacity_is_blended_as_by_pillow(background, channels):
    level, alpha = np.indices((256, 256), np.uint8)
    pixels = np.dstack([*[level, level[::-1], level.T][: channels - 1], alpha])
    behind = Image.new("RGBA", (256, 256), (*np.broadcast_to(background, 3).tolist(), 255))
    right = Image.alpha_composite(behind, to_pil(pixels).convert("RGBA"))
    for made in in_every_form(encoded(pixels, "PNG"), fl.Decode(background=background)):
        assert np.array_equal(made, right.convert("RGB"))
    grey = fl.Pipeline(fl.Decode(1, background=background))(encoded(pixels, "PNG"))
    assert np.array_equal(grey[..., 0], right.convert("L"))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "TGA"])
def test_alpha_can_be_dropped_or_kept(format):
    pixels = noise(9, 40, 4)
    file = encoded(pixels, format)
    for step, right in (
        (fl.Decode(background=None), pixels[..., :3]),
        (fl.Decode(4), pixels),
        (fl.Decode("all"), pixels),
    ):
        assert all(np.array_equal(made, right) for made in in_every_form(file, step))


def test_images_without_alpha_are_opaque_in_rgba():
    files = [encoded(photo(20, 40)), encoded(photo(20, 40, 1)), encoded(noise(20, 40, 2), "PNG")]
    pipeline = [fl.Decode(4), fl.CenterCrop((9, 33))]
    (batch,) = fl.Loader(fl.from_arrays(files), pipeline, batch_size=3)
    for made, file in zip(batch["image"], files, strict=True):
        assert np.array_equal(
            made, fl.Pipeline(pipeline[1])(np.array(opened(file).convert("RGBA")))
        )


def test_a_function_that_is_given_alpha_keeps_it():
    pixels = noise(5, 6, 4)
    flip = fl.Pipeline(fl.Decode(4), fl.Map(ImageOps.mirror, input="pil"))
    assert np.array_equal(flip(encoded(pixels, "PNG")), pixels[:, ::-1])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_upright(format, orientation):
    file = turned(photo(20, 36), orientation, format)
    right = np.asarray(ImageOps.exif_transpose(opened(file)))
    for steps in [fl.Decode()], [fl.Decode(exif=True)]:
        assert all(np.array_equal(made, right) for made in in_every_form(file, *steps))
    assert np.array_equal(images(fl.from_sequence([opened(file)]))[0], right)
    assert all(np.array_equal(m, opened(file)) for m in in_every_form(file, fl.Decode(exif=False)))


@pytest.mark.parametrize("name", fl.recipes.__all__)
def test_recipes_turn_photos_unless_told_not_to(name):
    pixels = photo(32, 32)
    file, recipe = turned(pixels, 6, "PNG"), getattr(fl.recipes, name)
    options = {"deit": {"num_classes": 2}, "super_resolution": {"scale": 2, "size": 16}}
    fields = {"label": [1]}
    if name == "super_resolution":
        fields = {"high": photo(64, 64)[None], "kinds": {"high": "image"}}

    def made(image, **more):
        data = fl.from_arrays([image], **fields)
        batch = fl.Loader(data, recipe(**options.get(name, {}), **more), batch_size=1).peek()
        return np.concatenate(
            [np.ravel(view) for view in batch.get("image", batch.get("pixel_values"))]
        )

    assert np.array_equal(made(file), made(np.rot90(pixels, -1)))
    assert np.array_equal(made(file, exif=False), made(pixels))


def spot_records(path, stated):
    """A photo stored sideways, with a box that lies on its bright spot in the stated frame."""
    upright = np.zeros((40, 20, 3), np.uint8)
    upright[4:12, 10:18] = 255
    box = (0.1, 0.5, 0.3, 0.9) if stated == (40, 20) else (0.1, 0.1, 0.5, 0.3)
    features = {
        "image/encoded": turned(np.rot90(upright).copy(), 6, quality=100),
        "image/height": stated[0],
        "image/width": stated[1],
    }
    for name, corner in zip(("ymin", "xmin", "ymax", "xmax"), box, strict=True):
        features[f"image/object/bbox/{name}"] = [corner]
    write_tfrecord(path, [features] * 4)
    return fl.open(path)


@pytest.mark.parametrize("stated", [(40, 20), (20, 40)])
def test_a_record_s_stated_size_tells_what_its_boxes_were_drawn_on(tmp_path, stated):
    data = spot_records(tmp_path / "a.tfrecord", stated)
    pipeline = fl.Pipeline(fl.Decode(), fl.Resize((20, 20)))
    packed = fl.prepare(data, to=tmp_path / "packed")
    lossy = fl.prepare(data, to=tmp_path / "lossy", longest_side=30)
    assert data.fields == packed.fields == ("boxes",)
    for own, cache in (data, None), (data, "after-1"), (packed + data, None), (lossy, None):
        for batch in fl.Loader(own, pipeline, batch_size=2, cache=cache, epochs=2):
            assert set(batch) == {"image", "boxes", "boxes_valid", "index"}
            np.testing.assert_allclose(batch["boxes"], [[[0.1, 0.5, 0.3, 0.9]]] * 2, atol=1e-6)
            assert batch["image"][:, 3:5, 12:16].min() > 200


def test_masks_of_either_size_stay_on_their_images_through_caches_and_stores(tmp_path):
    upright = (noise(12, 8, 1) > 128).astype(np.uint8)
    for name, mask in ("a", upright), ("b", np.rot90(upright)):
        for folder, file in (
            ("images", turned(np.rot90(upright * 255), 6, "PNG")),
            ("masks", encoded(mask, "PNG")),
        ):
            (tmp_path / "set" / folder).mkdir(parents=True, exist_ok=True)
            (tmp_path / "set" / folder / f"{name}.png").write_bytes(file)
    data = fl.open(tmp_path / "set", image="images", mask="masks")
    store = fl.prepare(data, decode, to=tmp_path / "store")
    for own, cache in (data, None), (data, "after-1"), (store, None):
        for batch in fl.Loader(own, decode, batch_size=2, cache=cache, epochs=2):
            assert (batch["mask"] == upright[..., 0]).all()
            assert (batch["image"] == upright * 255).all()


def test_packing_pillow_images_leaves_the_choices_to_the_pipeline(tmp_path):
    files = [turned(noise(6, 9, 4), 8, "PNG"), encoded(noise(6, 9), "PNG")]
    data = fl.from_sequence([opened(file) for file in files])
    store = fl.prepare(data, to=tmp_path / "store")
    for step in fl.Decode(), fl.Decode(4), fl.Decode(exif=False, background=None):
        for made, file in zip(images(store, step), files, strict=True):
            assert np.array_equal(made, fl.Pipeline(step)(file))


def test_a_rare_colour_item_among_grey_ones():
    items = [Image.new("L", (4, 4), 5)] * 50
    items[3] = Image.new("RGB", (4, 4), (200, 20, 30))
    data = fl.from_sequence(items)
    assert images(data, fl.Decode())[3][0, 0].tolist() == [200, 20, 30]
    assert images(data, fl.Decode(1))[3][0, 0].tolist() == [items[3].convert("L").getpixel((0, 0))]
    with pytest.raises(fl.SampleError, match=r"item 3 .* 3 channels.*Decode\(\)"):
        images(data)


BANDS = {
    "interleaved": lambda x: tiff(x, photometric="minisblack", planarconfig="contig"),
    "planar": lambda x: tiff(
        x.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"
    ),
    "tiled": lambda x: tiff(
        x, photometric="minisblack", planarconfig="contig", tile=(16, 16), compression="lzw"
    ),
    "a page for each": lambda x: tiff(x.transpose(2, 0, 1), photometric="minisblack"),
    "a page for each row": lambda x: tiff(x, photometric="minisblack"),
    "imagej": lambda x: tiff(x.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"}),
}


@pytest.mark.parametrize("way", BANDS)
@pytest.mark.parametrize("count", [2, 4, 13])
def test_bands_are_never_dropped(way, count):
    pixels = noise(20, 24, count)
    file = BANDS[way](pixels)
    assert np.array_equal(fl.Pipeline(fl.Decode("all"))(file), pixels)
    for image in file, pixels:
        with pytest.raises(fl.FeedlineError, match=rf'{count} bands.*channels="all"'):
            decode(image)
    pick = fl.Pipeline(fl.Decode("all"), fl.Map(lambda image: image[..., :1]), fl.Decode())
    assert np.array_equal(pick(file), pixels[..., [0, 0, 0]])


def test_a_fourth_band_beside_rgb_is_not_alpha():
    pixels = noise(8, 9, 4)
    file = tiff(pixels, photometric="rgb", extrasamples=["unspecified"])
    for image in file, opened(file):
        with pytest.raises(fl.FeedlineError, match="4 bands"):
            decode(image)
    assert np.array_equal(fl.Pipeline(fl.Decode(4))(file), pixels)
    with pytest.raises(fl.SampleError, match=r"item 1 .*4 bands"):
        images(fl.from_sequence([encoded(noise(8, 9)), pixels]), fl.Decode())


def test_a_tiff_that_lacks_data_is_refused():
    file = tiff(noise(40, 40, 5), photometric="minisblack", planarconfig="contig", rowsperstrip=4)
    with pytest.raises(fl.SampleError, match="cut off"):
        fl.Pipeline(fl.Decode("all"))(file[:-100])
    with pytest.raises(fl.SampleError, match="40 x 40 pixels of 5 bands, over the limit"):
        fl.Pipeline(fl.Decode("all", max_pixels=1600))(file)


@pytest.mark.parametrize("shape", [(4, 32, 32), (13, 16, 20), (64, 32, 32), (9, 9, 30)])
def test_arrays_whose_layout_is_in_doubt_need_it_stated(shape):
    values = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    for make in fl.from_arrays, fl.from_sequence:
        with pytest.raises(fl.FeedlineError, match=r'layout="N?CHW"'):
            make(values)
        (first,) = fl.Loader(make(values, layout="NCHW"), batch_size=3, layout="NCHW")
        (last,) = fl.Loader(make(values, layout="NHWC"), batch_size=3)
        assert np.array_equal(first["image"], values) and np.array_equal(last["image"], values)
    torch = pytest.importorskip("torch")  # The run at the lowest versions has none.
    if shape[0] == shape[1] != shape[2]:  # As likely a square image with its channels last.
        with pytest.raises(fl.FeedlineError, match='layout="CHW"'):
            fl.from_sequence(torch.from_numpy(values))
        return
    (tensors,) = fl.Loader(fl.from_sequence(torch.from_numpy(values)), batch_size=3, layout="NCHW")
    assert np.array_equal(tensors["image"], values)


def test_a_function_s_channels_first_are_not_taken_for_rows():
    first = fl.Map(lambda image: image.transpose(2, 0, 1))
    assert fl.Pipeline(first)(noise(8, 9)).shape == (3, 8, 9)
    with pytest.raises(fl.SpecError, match=r'\(3, 8, 9\).*layout="NCHW"'):
        fl.Pipeline(first, fl.RandomHorizontalFlip())(noise(8, 9))


in_floats = fl.Pipeline(fl.Decode(), fl.Rescale(0, 1))


def loaded(file):
    (image := opened(file)).load()
    return image


@pytest.mark.parametrize("form", [bytes, opened, loaded])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_fourth_sample_that_no_tag_calls_alpha_is_a_band(form, dtype):
    file = bytearray(tiff(np.full((4, 5, 4), 200, dtype), photometric="rgb"))
    at = tifffile.TiffFile(io.BytesIO(file)).pages[0].tags["ExtraSamples"].offset
    file[at : at + 2] = (65000).to_bytes(2, "little")
    with pytest.raises(fl.FeedlineError, match="4 bands"):
        decode(form(bytes(file)))


def test_a_deep_alpha_that_is_nowhere_near_opaque_may_be_a_band():
    file = tiff(np.full((4, 5, 4), 2000, "u2"), photometric="rgb")
    for form in bytes, opened, loaded:
        with pytest.raises(fl.SampleError, match=r'channels="all".*background=None'):
            in_floats(form(file))
    for count, options in (4, {"channels": "all"}), (3, {"background": None}):
        found = fl.Pipeline(fl.Decode(white=4000, **options), fl.Rescale(0, 1))(file)
        assert found.shape[2] == count and (found == 0.5).all()


def mask_and_box_fit(data):
    (batch,) = fl.Loader(data, decode, batch_size=1)
    white = batch["image"][0, ..., 0] > 127
    rows, columns = np.nonzero(white)
    box = np.divide([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1], white.shape * 2)
    fits = "boxes" not in batch or np.allclose(batch["boxes"][0, 0], box)
    return fits and np.array_equal(batch["mask"][0], white)


@pytest.mark.parametrize("width", [24, 40])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_tagged_mask_stays_on_its_object_in_a_lossy_store(tmp_path, orientation, width):
    mask = np.zeros((24, width, 1), np.uint8)
    mask[2:10, 4:16] = 1
    image = turned(mask * 255, orientation, quality=95)
    data = fl.from_arrays([image], mask=[turned(mask, orientation, "PNG")])
    assert mask_and_box_fit(data)
    assert mask_and_box_fit(fl.prepare(data, to=tmp_path, longest_side=width // 2))


@pytest.mark.parametrize("form", [bytes, opened, loaded])
@pytest.mark.parametrize("width", [24, 40])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_tiff_s_targets_are_drawn_on_what_pillow_shows(tmp_path, orientation, width, form):
    stored = np.zeros((24, width, 1), np.uint8)
    stored[2:10, 4:16] = 1
    file = turned(stored * 255, orientation, "TIFF")
    masks = [np.asarray(ImageOps.exif_transpose(opened(turned(stored, orientation, "PNG"))))]
    if masks[0].shape != stored.shape[:2] and form is not loaded:
        masks.append(stored[..., 0])  # Only its size can say so.
    for number, mask in enumerate(masks):
        rows, columns = np.nonzero(mask)
        box = [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]
        data = fl.from_arrays([form(file)], mask=[mask], boxes=[[np.divide(box, mask.shape * 2)]])
        assert mask_and_box_fit(data)
        assert mask_and_box_fit(fl.prepare(data, to=tmp_path / f"packed-{number}"))
        lossy = fl.prepare(data, to=tmp_path / f"lossy-{number}", longest_side=width // 2)
        assert mask_and_box_fit(lossy)


def test_an_image_that_was_turned_by_hand_is_not_turned_again():
    (exif := Image.Exif())[0x0112] = 6
    bare = encoded(photo(24, 40), exif=exif)
    exif[0x8769] = {0xA002: 40, 0xA003: 24}
    sized, right = encoded(photo(24, 40), exif=exif), decode(bare)
    by_hand = fl.Map(lambda file: opened(file).rotate(-90, expand=True))
    assert np.array_equal(fl.Pipeline(by_hand)(bare), right)
    assert np.array_equal(decode(opened(sized).transpose(Image.ROTATE_270)), right)
    assert decode(opened(sized).rotate(-90, expand=True).resize((12, 20))).shape == (20, 12, 3)
    assert np.array_equal(decode(opened(sized).convert("RGB")), right)
    assert np.array_equal(decode(opened(sized).crop((0, 0, 20, 24))), right[:20])


@pytest.mark.parametrize("form", [opened, loaded])
def test_pillow_images_of_deep_files_equal_the_files(form):
    ramp = np.linspace(0, 4095, 20).astype("u2").reshape(4, 5)
    for file, right in [
        (tiff(ramp, photometric="miniswhite"), 1 - ramp / 65535),
        (tiff(ramp, bitspersample=12), ramp / 4095),
        (tiff(ramp.astype("i2")), ramp / 32767),
        (tiff(np.float32(ramp / 4095)), ramp / 4095),
        (b"P5 5 4 65535\n" + ramp.astype(">u2").tobytes(), ramp / 65535),
    ]:
        np.testing.assert_allclose(in_floats(form(file))[..., 0], right, atol=1e-6)
        assert np.array_equal(decode(form(file)), decode(file))
        assert np.array_equal(images(fl.from_sequence([form(file)]), decode)[0], decode(file))


def test_an_unloaded_ppm_keeps_16_bits_and_loaded_planes_are_refused():
    values = np.arange(60, dtype=">u2").reshape(4, 5, 3)
    found = in_floats(opened(b"P6 5 4 65535\n" + values.tobytes()))
    np.testing.assert_allclose(found, values / 65535, atol=1e-7)
    planes = tiff(values.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    with pytest.raises(fl.FeedlineError, match="before it is loaded"):
        decode(loaded(planes))


@pytest.mark.parametrize("mode", ["F", "I"])
def test_a_sequence_of_pillow_s_32_bit_modes_gives_rgb(mode, tmp_path):
    grey = noise(6, 7, 1)
    data = fl.from_sequence([to_pil(grey).convert(mode)])
    for source in data, fl.prepare(data, to=tmp_path):
        assert np.array_equal(images(source)[0], grey.repeat(3, 2))
        (found,) = images(source, fl.Decode(), fl.Normalize(0.5, 0.5))
        np.testing.assert_allclose(found, grey.repeat(3, 2) / 127.5 - 1, atol=1e-6)


def test_a_function_may_reuse_a_pillow_image_for_its_masks():
    buffer = Image.new("L", (4, 4))

    def draw(sample):
        buffer.paste(sample["index"], (0, 0, 4, 4))
        return {"mask": buffer}

    data = fl.from_arrays(np.zeros((8, 4, 4, 3), np.uint8))
    (batch,) = fl.Loader(data, [fl.Map(draw, input="sample")], batch_size=8, threads=1)
    assert batch["mask"][:, 0, 0].tolist() == list(range(8))


def test_float_files_share_one_white():
    data = fl.from_arrays([tiff(np.full((4, 5), value, "f4")) for value in (200, 2, 1)])
    with pytest.raises(fl.SampleError, match="white="):
        images(data, in_floats)
    assert [image.max() for image in images(data, fl.Decode(white=255))] == [200, 2, 1]
    with pytest.raises(fl.SampleError, match="are NaN"):
        decode(tiff(np.float32([[0, np.nan]])))


@pytest.mark.parametrize("shape", [(32, 32, 13), (16, 4, 4), (320, 32, 24)], ids=str)
def test_tensors_and_features_whose_layout_is_in_doubt(shape):
    torch = pytest.importorskip("torch")
    with pytest.raises(fl.FeedlineError, match='layout="CHW"'):
        fl.from_sequence([torch.zeros(shape)])
    assert images(fl.from_sequence([torch.zeros(shape)], layout="HWC"))[0].shape == shape
    if shape[0] != shape[1]:
        with pytest.raises(fl.FeedlineError, match='layout="NCHW"'):
            fl.from_arrays(np.zeros((2, *shape), "f4"))


def test_deep_white_stays_white_in_grey():
    file = tiff(np.uint16([[[65535] * 3, [65535, 0, 0]]]), photometric="rgb")
    grey = fl.Pipeline(fl.Decode(channels=1), fl.ToDtype("float32"))(file)
    assert grey.ravel().tolist() == [255, np.float32(255 * 0.299)]


def test_grey_with_alpha_has_two_channels_at_any_depth():
    import imagecodecs

    values = noise(4, 5, 2)
    for file in map(imagecodecs.png_encode, (values, values * np.uint16(257))):
        assert np.array_equal(fl.Pipeline(fl.Decode(channels="all"))(bytes(file)), values)
