"""Train a toy diffusion model on captioned images in aspect buckets, and resume in mid-epoch.

    torchrun --nproc-per-node 2 examples/text_to_image.py DATA --output run
    torchrun --nproc-per-node 2 examples/text_to_image.py DATA --output run --resume run/step-100.pt

DATA holds images with captions: in .txt files, in a metadata.jsonl, in tars or in Parquet. The
model only stands in for yours. The script also runs without torchrun.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

import feedline as fl


def tokenizer(texts):
    """A token for each byte. `fl.Tokenize` also takes a Hugging Face tokenizer."""
    return np.array([list(text.encode()[:77].ljust(77, b"\0")) for text in texts])


class Denoiser(nn.Module):
    """Predicts the noise in an image. Like SDXL, it is told the caption, the sizes and the crop."""

    def __init__(self, width=16):
        super().__init__()
        self.words, self.numbers = nn.EmbeddingBag(256, width), nn.Linear(7, width)
        self.first, self.last = nn.Conv2d(3, width, 3, padding=1), nn.Conv2d(width, 3, 3, padding=1)

    def forward(self, noisy, level, input_ids, sizes):
        numbers = torch.cat([level.flatten(1), sizes / 1024], dim=1)
        condition = self.words(input_ids) + self.numbers(numbers)
        return self.last(torch.relu(self.first(noisy) + condition[..., None, None]))


def denoising_loss(model, batch):
    images = batch["image"]  # float32 [B, 3, H, W] on -1..1. H and W are those of the bucket.
    sizes = torch.cat([batch["original_size"], batch["crop_top_left"], batch["target_size"]], dim=1)
    noise, level = torch.randn_like(images), torch.rand_like(images[:, :1, :1, :1])
    predicted = model(images.lerp(noise, level), level, batch["input_ids"], sizes)
    return nn.functional.mse_loss(predicted, noise)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a folder, a pattern or a URL")
    parser.add_argument("--output", type=Path, required=True, help="the folder for checkpoints")
    parser.add_argument("--resume", type=Path, help="a checkpoint to go on from")
    parser.add_argument("--size", type=int, default=512, help="the side of the square bucket")
    parser.add_argument("--batch-size", type=int, default=4, help="on each rank")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if dist.is_torchelastic_launched():
        dist.init_process_group("nccl" if device == "cuda" else "gloo")
    rank = dist.get_rank() if dist.is_initialized() else 0

    recipe = fl.recipes.text_to_image(args.size)
    loader = fl.Loader(
        fl.open(args.data),
        fl.Pipeline(recipe, fl.DropCaption(0.1), fl.Tokenize(tokenizer)),
        batch_size=args.batch_size,
        buckets=fl.AspectBuckets(args.size, step=args.size // 8),
        shuffle=True,
        seed=args.seed,
        shard="auto",
        framework="torch",
        device=device,
    )

    torch.manual_seed(args.seed)
    model = Denoiser().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    parts, step = {"model": model, "optimizer": optimizer, "loader": loader}, 0
    if args.resume:
        checkpoint = torch.load(args.resume, "cpu")
        step = checkpoint["step"]
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])
    parallel = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    args.output.mkdir(parents=True, exist_ok=True)

    for epoch in range(loader.epoch, args.epochs):
        for batch in loader:
            step += 1
            # The noise depends only on the step and the rank, so a resumed run draws the same.
            torch.manual_seed(hash((args.seed, step, rank)))
            optimizer.zero_grad()
            loss = denoising_loss(parallel, batch)
            loss.backward()
            optimizer.step()

            height, width = batch["image"].shape[2:]
            where = f"epoch {epoch + 1}, step {step}, rank {rank}"
            what = f"samples {batch['index'].tolist()} at {height}x{width}, loss {loss.item():.6f}"
            print(
                f"{where}: {what}\n", end="", flush=True
            )  # One write, so ranks' lines stay whole.
            if rank == 0 and step % args.save_every == 0:  # Every rank has the same state.
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save(states | {"step": step}, args.output / f"step-{step}.pt")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
