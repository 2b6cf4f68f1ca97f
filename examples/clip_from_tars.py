"""Train a small CLIP from scratch, on images and captions in tar files.

    python examples/clip_from_tars.py DATA --epochs 10

DATA is a folder of WebDataset tars, such as img2dataset writes, or a pattern that matches them.
"""

import argparse

import torch
from transformers import AutoTokenizer, CLIPConfig, CLIPModel

import feedline as fl


def make_model(tokenizer, size, width, layers):
    tower = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
    tower |= {"num_attention_heads": 4}
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    text = tower | ends | {"vocab_size": len(tokenizer)}
    vision = tower | {"image_size": size, "patch_size": 16}
    return CLIPModel(CLIPConfig(text_config=text, vision_config=vision, projection_dim=width))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a folder, a pattern or a URL")
    parser.add_argument("--tokenizer", default="openai/clip-vit-base-patch32", help="or a folder")
    parser.add_argument("--size", type=int, default=128, help="the side of the crops, in pixels")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--lr", type=float, default=3e-4)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(args.tokenizer)
    loader = fl.Loader(
        fl.open(args.data),
        fl.Pipeline(fl.recipes.clip(size=args.size), fl.Tokenize(tokenizer)),
        batch_size=args.batch_size,
        shuffle=True,
        seed=args.seed,
        last="drop",  # The loss compares the pairs of a batch, so every batch must be full.
        on_error="skip",  # Data from the web always has some broken images.
        fields=("image", "input_ids", "attention_mask"),
        framework="torch",
        device=device,
    )

    torch.manual_seed(args.seed)
    model = make_model(tokenizer, args.size, args.width, args.layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), args.lr, weight_decay=0.1)

    for epoch in range(args.epochs):
        total = 0
        for images, input_ids, attention_mask in loader:
            optimizer.zero_grad()
            loss = model(input_ids, images, attention_mask, return_loss=True).loss
            loss.backward()
            optimizer.step()
            total += loss.detach()
        print(f"epoch {epoch + 1}: loss {total / len(loader):.4f}")


if __name__ == "__main__":
    main()
