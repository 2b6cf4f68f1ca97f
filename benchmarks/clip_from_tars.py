"""CLIP's training input from tars, with tokens: CPU time an image, beside WebDataset's.

    python clip_from_tars.py [PHOTOS] [--turns N]

PHOTOS is a folder of class folders. Both loaders run on one thread in this process, and share a
byte-level BPE tokenizer that is trained on the captions. The status is 1 if the target is missed.
"""

import argparse
import io
import os
import random
import statistics
import sys
import tarfile
import tempfile
import time
from pathlib import Path

os.environ["TOKENIZERS_PARALLELISM"] = "false"

import tokenizers
import torch
import transformers
import webdataset
from torchvision import transforms

import feedline as fl
from feedline.recipes.generation import CLIP_MEAN, CLIP_STD

PHOTOS = Path(__file__).resolve().parents[2] / "shared" / "data" / "imagenet500"
BATCH, TOKENS, COPIES, TARGET = 64, 77, 2, 6


def write_tar(path: Path, photos: list[Path]) -> list[str]:
    """Gives the captions, which are about as long as LAION's."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(2000)]
    captions = [" ".join(rng.choices(words, k=rng.randint(4, 20))) for _ in photos]
    with tarfile.open(path, "w") as tar:
        for number, (photo, caption) in enumerate(zip(photos, captions, strict=True)):
            for ending, data in ("jpg", photo.read_bytes()), ("txt", caption.encode()):
                member = tarfile.TarInfo(f"{number:09}.{ending}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    return captions


def trained_tokenizer(captions: list[str]):
    model = tokenizers.ByteLevelBPETokenizer()
    model.train_from_iterator(captions, 3000, special_tokens=["<pad>"], show_progress=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(model.to_str()),
        pad_token="<pad>",
        model_max_length=TOKENS,
    )


def feedline_loader(path: Path, tokenizer):
    pipeline = fl.Pipeline(fl.recipes.clip(train=True), fl.Tokenize(tokenizer))
    options = {"batch_size": BATCH, "shuffle": True, "threads": 1, "framework": "torch"}
    return fl.Loader(fl.open(path), pipeline, **options)


def webdataset_loader(path: Path, tokenizer):
    """As open_clip builds it, but with one call of the tokenizer for each batch."""
    bicubic = transforms.InterpolationMode.BICUBIC
    transform = transforms.Compose(
        [
            transforms.RandomResizedCrop(224, (0.9, 1), interpolation=bicubic),
            transforms.ToTensor(),
            transforms.Normalize(CLIP_MEAN, CLIP_STD),
        ]
    )

    def tokens(texts):
        return tokenizer(list(texts), padding="max_length", truncation=True, return_tensors="np")

    samples = webdataset.WebDataset(str(path), shardshuffle=False).shuffle(256).decode("pilrgb")
    pairs = samples.to_tuple("jpg", "txt").map_tuple(transform, None)
    return pairs.batched(BATCH).map_tuple(None, tokens)


def milliseconds(loader, images: int) -> float:
    started = time.process_time()
    for _ in loader:
        pass
    return 1000 * (time.process_time() - started) / images


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?", default=PHOTOS)
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    photos = sorted(arguments.photos.glob("*/*")) * COPIES
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "00000.tar")
        tokenizer = trained_tokenizer(write_tar(path, photos))
        loaders = feedline_loader(path, tokenizer), webdataset_loader(path, tokenizer)
        milliseconds(loaders[0], len(photos))  # Both then find the file in the page cache.
        turns = [
            [milliseconds(own, len(photos)) for own in loaders] for _ in range(arguments.turns)
        ]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    print(f"feedline {ours:.2f} ms, WebDataset {theirs:.2f} ms an image")
    print(f"{theirs / ours:.1f}x, where the target is {TARGET}x")
    return int(theirs / ours < TARGET)


if __name__ == "__main__":
    sys.exit(main())
