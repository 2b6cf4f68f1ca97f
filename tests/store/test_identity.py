"""An edit of anything that a function reads never leaves a stale store in service."""

import itertools
import json
import sys
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
from pictures import noise
from PIL import Image
from storing import TRAIN, assert_same, contents, image_folder

import feedline as fl
from feedline.engine.slices.prefix import run_prefix
from feedline.ops.geometry import Flip, Mirror
from feedline.store import blocks
from feedline.store import folder as store_folder
from feedline.store.identity import steps_fingerprint

IMPORTS = "import argparse, dataclasses, functools, os, pathlib, sys, numpy as np\n"
#: These also show in a sample that is not compared.
IN_THE_CODE = [
    "f = lambda x: x + {}",
    "K = {}\nf = lambda x: [x + K for _ in range(2)][0]",
    "K = [{}]\nf = lambda x: x + K[0]",
    "K = dict(a=({},))\nf = lambda x: x + K['a'][0]",
    "K = set(['a', 'b', 'c' * {}])\nf = lambda x: x + ('c' in K)",
    "def g(x): return x + {}\nf = lambda x: g(x)",
    "@functools.cache\ndef g(): return {}\nf = lambda x: x + g()",
    "def g(x, n): return g(x, n - 1) if n else x + {}\nf = lambda x: g(x, 2)",
    "f = (lambda k: lambda x: x + k)({})",
    "def f(x, k={}): return x + k",
    "def f(x, *, k={}): return x + k",
    "f = functools.partial(np.add, {})",
    "n, seen = 0, dict()\ndef f(x):\n global n\n n += 1\n seen[n] = 1\n return x + {}",
    "calls = [0]\ndef note(): calls.append(1)\nf = lambda x: note() or x + {}",
    "class F:\n def __call__(s, x): return x + {}\nf = F()",
    "class F:\n def __call__(s, x): return x + {}\nf = F().__call__",
]
ELSEWHERE = [
    "K = np.full(2000, 1, 'u1'); K[999] = {}\nf = lambda x: x + K[999]",
    "class F:\n def __init__(s, k): s.k, s.n = k, 0\n"
    " def __call__(s, x):\n  s.n += 1\n  return x + s.k\nf = F({})",
    "args = argparse.Namespace(k={})\nf = lambda x: x + args.k",
    "args = argparse.Namespace(k={})\nf = functools.partial(lambda a, x: x + a.k, args)",
    "class Config: k = {}\nf = lambda x, config=Config: x + config.k",
    "class Config: k = {}\nconfig = Config()\nf = lambda x: x + getattr(config, 'k')",
    "class Config:\n @staticmethod\n def g(x): return x + {}\nf = lambda x: Config.g(x)",
    "class Config:\n k = property(lambda s: {})\nf = lambda x: x + Config().k",
    "class F:\n __slots__ = 'k'\n def __call__(s, x): return x + s.k\nf = F(); f.k = {}",
    "def f(x): return x + f.k\nf.k = {}",
    "K = {}\nf = lambda x: x + globals()['K']",
    "WINDOW = np.s_[:{}]\nf = lambda x: x[WINDOW]",
    "os.environ['GAIN'] = '{}'\nf = lambda x: x + int(os.environ['GAIN'])",
    "open('k', 'w').write('{}')\nf = lambda x: x + int(pathlib.Path('k').read_text())",
    "open('own.py', 'w').write('def g(x): return x' + ' + 1' * {})\nsys.modules.pop('own', 0)\n"
    "import own\nf = lambda x: own.g(x)",
    "import torch\nnet = torch.nn.Linear(3, 3); net.bias.data[:] = {}; net.weight.data[:] = 1\n"
    "f = lambda x: net(torch.tensor(x).float()).detach().numpy()",
    "import torch\nclass F(torch.nn.Module):\n"
    " def forward(s, x): return x + s.k\nf = F(); f.k = {}",
    "args = argparse.Namespace(k={})\nf = lambda x: x.astype('f4') + args.k * 1e-4",
]


@pytest.fixture
def data():
    return fl.from_arrays(noise(40, 4).reshape(10, 4, 4, 3) // 2, np.arange(10) % 2)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("GAIN", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


def edited(source, value, input="numpy"):
    exec(IMPORTS + source.format(value), names := {})
    return fl.Pipeline(fl.Map(names["f"], input, pure=True))


def assert_follows_the_edit(data, steps, tmp_path, **options):
    """`steps` takes the value of a setting."""
    fl.prepare(data, first := steps(1), to="store", **options)
    before = contents(tmp_path / "store")
    with warnings.catch_warnings(action="error", category=fl.DataWarning):
        fl.prepare(data, first, to="store", **options)
        fl.prepare(data, steps(1), to="store", **options)
    with pytest.raises(fl.FeedlineError, match=r"(other steps|another result\.).*overwrite=True"):
        fl.prepare(data, steps(2), to="store", **options)
    assert contents(tmp_path / "store") == before
    with warnings.catch_warnings(action="ignore"):
        fl.prepare(data, steps(2), to="store", overwrite=True, **options)
    fl.prepare(data, steps(2), to="expected", **options)
    assert contents(tmp_path / "store") == contents(tmp_path / "expected") != before


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("source", IN_THE_CODE + ELSEWHERE)
def test_an_edit_is_refused_unless_the_store_may_be_replaced(data, tmp_path, source):
    assert_follows_the_edit(data, lambda value: edited(source, value), tmp_path)


@pytest.mark.parametrize("source", IN_THE_CODE)
def test_code_constants_and_defaults_are_known_without_a_sample(source):
    one, same, other = (steps_fingerprint(edited(source, value).steps) for value in (1, 1, 2))
    assert one == same != other


@pytest.mark.parametrize("options", [{"jpeg_quality": 100}, {"compression": "zlib", "shards": 3}])
def test_an_edit_shows_in_any_coding(data, tmp_path, options):
    source = "class C: k = {}\nf = lambda x: x + 20 * C.k"
    assert_follows_the_edit(data, lambda value: edited(source, value), tmp_path, **options)


@pytest.mark.parametrize(
    "change",
    [
        "label=s['label'] + C.k",
        "weight=C.k / 3",
        "text='a' * C.k",
        "size=np.dtype('i%d' % C.k).type(1)",
        "mask=np.full((4, 4), C.k)",
        "boxes=np.array([[0, 0, C.k / 4, 1]])",
    ],
)
def test_an_edit_shows_in_any_field(tmp_path, change):
    pixels = noise(40, 4).reshape(10, 4, 4, 3)
    data = fl.from_arrays(pixels, np.arange(10), mask=pixels[..., 0], boxes=[[[0, 0, 1, 1]]] * 10)
    source = f"class C: k = {{}}\nf = lambda s: dict({change})"
    assert_follows_the_edit(data, lambda value: edited(source, value, "sample"), tmp_path)


@pytest.mark.parametrize(
    "affected",
    [
        "s['label'] == 5",
        "len(s['image']) > 2",
        "s['index'] == 2999",
        "s['index'] % 23 == 1",
        "1500 < s['index'] < 1550",
    ],
)
def test_an_edit_that_touches_few_samples(tmp_path, affected):
    images, labels = [np.zeros((2, 2, 3), np.uint8)] * 3000, np.arange(3000) % 2
    images[777], labels[1234] = np.zeros((9, 2, 3), np.uint8), 5
    source = f"class C: k = {{}}\nf = lambda s: dict(image=s['image'] + C.k * bool({affected}))"
    data = fl.from_arrays(images, labels)
    assert_follows_the_edit(data, lambda value: edited(source, value, "sample"), tmp_path)


def test_a_value_that_changes_no_result_does_not_count(data):
    source = "args = argparse.Namespace(k=1, rank={})\nf = lambda x: x + args.k"
    first, second = (fl.prepare(data, edited(source, rank), to="store") for rank in (0, 1))
    assert_same(list(first), list(second))


def test_a_users_step_is_known_by_its_code():
    def fingerprint_with(mirror):
        @dataclass(frozen=True)
        class Turn(fl.Step):
            def lower(self, params, sizes, spec):
                return [Mirror() if mirror else Flip()]

        return steps_fingerprint([Turn()])

    assert fingerprint_with(False) == fingerprint_with(False) != fingerprint_with(True)


def test_a_function_that_does_not_repeat_itself_is_named_as_the_cause(data):
    calls = itertools.count()
    steps = fl.Pipeline(fl.Map(lambda x: x + np.float32(next(calls) * 1e-4), pure=True))
    first = list(fl.prepare(data, steps, to="store"))
    with pytest.raises(fl.FeedlineError, match=r"another result each time.*fl\.open"):
        fl.prepare(data, steps, to="store")
    assert_same(list(fl.open("store")), first)


def test_items_that_change_without_a_trace(data):
    items = [(sample["image"], sample["label"]) for sample in data] * 50
    fl.prepare(fl.from_sequence(items), to="store")
    items[333] = items[333][0], 7
    with pytest.warns(fl.DataWarning, match="the data has changed"):
        assert fl.prepare(fl.from_sequence(items), to="store")[333]["label"] == 7


FAILS_LATE = """
class C: k, fail = {}, os.path.exists('fail')
def f(s):
    assert not (C.fail and s['index'] == 300)
    return dict(image=s['image'] + C.k)
"""


@pytest.mark.parametrize("replacing", [False, True])
@pytest.mark.parametrize("much_work", [False, True])
def test_an_unfinished_store_is_not_finished_with_another_setting(
    tmp_path, monkeypatch, replacing, much_work
):
    data = fl.from_arrays(np.zeros((400, 2, 2, 3), np.uint8))
    if replacing:
        fl.prepare(data, to="store")
    (tmp_path / "fail").touch()
    with pytest.raises(fl.FeedlineError, match="sample 300"):
        fl.prepare(data, edited(FAILS_LATE, 1, "sample"), to="store", shards=3, overwrite=True)
    (tmp_path / "fail").unlink()
    steps = edited(FAILS_LATE, 2, "sample")
    if much_work:
        monkeypatch.setattr(store_folder, "_FALSE_START_BYTES", 1000)
        with pytest.raises(fl.FeedlineError, match="overwrite=True"):
            fl.prepare(data, steps, to="store", shards=3)
    store = fl.prepare(data, steps, to="store", shards=3, overwrite=much_work or replacing)
    assert len(store) == 400 and all((sample["image"] == 2).all() for sample in store)


def as_the_first_release_wrote_it(folder, steps=None):
    manifest = json.loads((path := folder / "feedline-store.json").read_text())
    manifest["job"]["steps_digest"] = manifest["job"].pop("steps_fingerprint")[::-1]
    del manifest["job"]["keeps_depth"], manifest["job"]["lossy_conversion"]
    manifest["job"]["steps"] = steps or manifest["job"]["steps"]
    path.write_text(json.dumps(manifest))


def test_a_store_of_the_first_release_is_known_by_its_steps_and_samples(data, tmp_path):
    fl.prepare(data, edited("f = lambda x: x + {}", 1), to="store")
    as_the_first_release_wrote_it(tmp_path / "store")
    before = contents(tmp_path / "store")
    fl.prepare(data, edited("f = lambda x: x + {}", 1), to="store")
    with pytest.raises(fl.FeedlineError, match="another result"):
        fl.prepare(data, edited("f = lambda x: x + {}", 2), to="store")
    with pytest.raises(fl.FeedlineError, match="other steps"):
        fl.prepare(data, fl.Pipeline(fl.Resize(4)), to="store")
    assert contents(tmp_path / "store") == before


def photos_and(odd, folder, suffix=".png"):
    """The odd image is none that a comparison would pick: not first, last, smallest or largest."""
    folder.mkdir()
    for number in range(200):
        side = {20: 6, 21: 60}.get(number, 16)
        image = odd if number == 77 else Image.fromarray(noise(side, side, seed=number))
        image.save(folder / f"{number:03}{suffix}")
    return fl.open(folder)


def clear_image():
    return Image.fromarray(np.dstack([noise(16, 16), np.zeros((16, 16), np.uint8)]))


@pytest.mark.parametrize(
    ("then", "given"),
    [
        ("Decode()", {}),
        ("Decode(exif=True)", {"exif": True}),
        ("Decode(channels=1, exif='image')", {"channels": 1, "exif": "image"}),
    ],
)
def test_decode_in_a_store_of_the_first_release_has_the_first_defaults(tmp_path, then, given):
    data = photos_and(clear_image(), tmp_path / "photos")
    first = fl.Decode(**{"exif": False, "background": None} | given)
    fl.prepare(data, [first], to="store")
    as_the_first_release_wrote_it(tmp_path / "store", [then])
    before = contents(tmp_path / "store")
    fl.prepare(data, [first], to="store")
    with pytest.raises(fl.FeedlineError, match=r"defaults of Decode.*background=None.*fl\.open"):
        fl.prepare(data, [fl.Decode(**given)], to="store")
    assert contents(tmp_path / "store") == before
    store = fl.prepare(data, [fl.Decode(**given)], to="store", overwrite=True)
    assert store[77]["image"].min() == 255


def test_a_lossy_store_is_for_one_background(tmp_path):
    data, unblended = photos_and(clear_image(), tmp_path / "photos"), [fl.Decode(background=None)]
    fl.prepare(data, unblended, after=0, to="store", jpeg_quality=90)
    with pytest.raises(fl.FeedlineError, match="another background"):
        fl.prepare(data, to="store", jpeg_quality=90)
    as_the_first_release_wrote_it(tmp_path / "store")
    with pytest.warns(fl.DataWarning, match="now blended"):
        store = fl.prepare(data, to="store", jpeg_quality=90)
    assert fl.Pipeline(fl.Decode())(store[77]["image"]).min() == 255


def test_a_lossy_store_of_jpegs_of_the_first_release_is_kept(tmp_path):
    data = photos_and(Image.fromarray(noise(16, 16)), tmp_path / "photos", ".JPG")
    fl.prepare(data, to="store", jpeg_quality=90)
    as_the_first_release_wrote_it(tmp_path / "store")
    before = contents(tmp_path / "store")
    fl.prepare(data, to="store", jpeg_quality=90)
    assert contents(tmp_path / "store") == before


def test_a_store_of_8_bits_is_not_served_to_a_pipeline_that_keeps_16(tmp_path):
    deep = Image.fromarray(np.full((16, 16), 1000, np.uint16))
    data, steps = photos_and(deep, tmp_path / "photos"), [fl.Decode(), fl.Resize(8)]
    fl.prepare(data, steps, to="store")
    in_floats = [*steps, fl.Rescale(0, 1)]
    with pytest.raises(fl.FeedlineError, match=r"another number of bits.*ToDtype"):
        fl.prepare(data, in_floats, after="Resize", to="store")
    store = fl.prepare(data, in_floats, after="Resize", to="store", overwrite=True)
    np.testing.assert_allclose(store[77]["image"], 1000 / 257, rtol=1e-5)

    photos = image_folder(tmp_path / "8-bit")
    fl.prepare(photos, steps, to="shared")
    before = contents(tmp_path / "shared")
    fl.prepare(photos, in_floats, after="Resize", to="shared")
    assert contents(tmp_path / "shared") == before


def test_other_results_of_feedlines_own_steps_make_the_store_again(tmp_path, monkeypatch):
    data = image_folder(tmp_path / "photos")
    with monkeypatch.context() as patches:
        patches.setattr(
            blocks, "run_prefix", lambda d, links, *more: run_prefix(d, links[:1], *more)
        )
        fl.prepare(data, TRAIN, to="store")
    with pytest.warns(fl.DataWarning, match="another result"):
        assert min(fl.prepare(data, TRAIN, to="store")[0]["image"].shape[:2]) == 32


EDITS_OF_CODE = {
    "list": "BAD = [VALUE]\ndef fn(s):\n  if s['index'] in BAD: s['image'][:4] = 0\n  return s",
    "dict": "C = {'g': VALUE}\ndef fn(s): s['image'] = s['image'] * C['g']; return s",
    "beside a cache": "C, SEEN = [VALUE], {}\ndef fn(s): SEEN[C[0]] = C[0]",
    "static": "class U:\n  @staticmethod\n  def g(): return VALUE\ndef fn(s): U.g()",
    "class": "class U:\n  @classmethod\n  def g(c): return VALUE\ndef fn(s): U.g()",
    "self": "class U:\n  def g(self): return VALUE\n  def f(self, s): self.g()\nfn = U().f",
    "property": "class U:\n  g = property(lambda _: VALUE)\n  __call__ = lambda u: u.g\nfn = U()",
    "module": "import types\nutils = types.ModuleType('utils')\n"
    "exec('def g(): return h()\\ndef h(): return VALUE', vars(utils))\ndef fn(s): utils.g()",
}


def function_of(source, value=2):
    exec(compile(source.replace("VALUE", str(value)), "train.py", "exec"), scope := {})
    return scope["fn"]


@pytest.mark.parametrize("source", EDITS_OF_CODE.values(), ids=EDITS_OF_CODE)
def test_constants_and_helpers_are_known_however_they_are_reached(source):
    one, same, other = (steps_fingerprint([fl.Map(function_of(source, n))]) for n in (2, 2, 3))
    assert one == same != other


@pytest.mark.parametrize(
    "source",
    [
        "SEEN = {}\ndef fn(s): SEEN[s] = s",
        "SEEN = {'n': [0]}\ndef fn(s): SEEN['n'][0] += 1",
        "SEEN = []\ndef note(s): SEEN.append(s)\ndef fn(s): note(s + len(SEEN))",
        "def fn(s, seen={}): seen[s] = s",
        "def make(seen): return lambda s: seen.add(s)\nfn = make(set())",
    ],
)
def test_a_container_that_is_written_to_is_no_constant(source):
    steps = [fl.Map(function := function_of(source))]
    before = steps_fingerprint(steps)
    function(1)
    assert steps_fingerprint(steps) == before


@pytest.mark.parametrize("options", [{}, {"after": 0, "jpeg_quality": 90}], ids=str)
def test_an_old_store_of_plain_pixels_is_kept(tmp_path, options):
    data, steps = fl.from_arrays([noise(9, 9), noise(9, 12)]), [fl.Decode(), fl.Resize(8)]
    fl.prepare(data, steps, to="store", **options)
    as_the_first_release_wrote_it(tmp_path / "store")
    before = contents(tmp_path / "store")
    fl.prepare(data, steps, to="store", **options)
    assert contents(tmp_path / "store") == before


def test_the_old_order_of_numbered_classes_is_named():
    pixels, names = [noise(4, 4)] * 3, ["1", "2", "10"]
    old, new = fl.from_arrays(pixels, names, classes=sorted(names)), fl.from_arrays(pixels, names)
    fl.prepare(old, to="store")
    with pytest.raises(fl.FeedlineError, match=r"classes=sorted\(data.classes\)"):
        fl.prepare(new, to="store")
    with pytest.raises(fl.FeedlineError, match=r"classes=sorted\(data.classes\)"):
        fl.Loader(new, batch_size=1).load_state_dict(fl.Loader(old, batch_size=1).state_dict())
