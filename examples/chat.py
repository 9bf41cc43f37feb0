#!/usr/bin/env python3
"""Talks with SmolLM2, or another model that takes ChatML. It needs the `tokenizers` package.

python examples/chat.py SmolLM2-135M-Instruct "What is the capital of France?"
"""

import argparse
import sys
from pathlib import Path

import opsrunner
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream


def turn(role: str, text: str) -> str:
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def answer(model: opsrunner.models.Llama, tokenizer: Tokenizer, history: str, most: int) -> str:
    """Prints the reply as it comes, and returns it."""
    pieces = DecodeStream(skip_special_tokens=True)

    def show(_sequence: int, token: int) -> None:
        # A token may end in the middle of a character, and then gives nothing yet.
        print(pieces.step(tokenizer, token) or "", end="", flush=True)

    prompt = tokenizer.encode(history + "<|im_start|>assistant\n").ids
    (reply,) = model.generate([prompt], most, on_token=show)
    print()
    return tokenizer.decode(reply)


def main() -> None:
    parser = argparse.ArgumentParser(description="Talks with SmolLM2.")
    parser.add_argument("folder", type=Path, help="a Hugging Face folder with tokenizer.json")
    parser.add_argument("questions", nargs="*", help="if left out, each line of the input is one")
    parser.add_argument("--device", default="best")
    parser.add_argument("--max-new", type=int, default=256)
    arguments = parser.parse_args()
    if not (arguments.folder / "tokenizer.json").is_file():
        parser.error(f"{arguments.folder} has no tokenizer.json")

    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    model = opsrunner.models.Llama(opsrunner.Context(arguments.device), arguments.folder)
    history = turn("system", "You are a helpful assistant.")
    for question in arguments.questions or sys.stdin:
        history += turn("user", question.strip())
        history += turn("assistant", answer(model, tokenizer, history, arguments.max_new))


if __name__ == "__main__":
    try:
        main()
    except opsrunner.Error as error:
        sys.exit(f"chat.py: {error}")
