#!/usr/bin/env python3
"""Talks with a model of the Llama family, or with an export. It needs `opsrunner[text]`.

python examples/chat.py SmolLM2-135M-Instruct "What is the capital of France?"
"""

import argparse
import sys
from pathlib import Path

import opsrunner


def main() -> None:
    parser = argparse.ArgumentParser(description="Talks with a model.")
    parser.add_argument("folder", type=Path, help="a Hugging Face folder, or an export of one")
    parser.add_argument("questions", nargs="*", help="if left out, each line of the input is one")
    parser.add_argument("--device", default="best")
    parser.add_argument("--max-new", type=int, default=256)
    arguments = parser.parse_args()

    is_export = (arguments.folder / "step_model.json").exists()
    kind = opsrunner.models.Exported if is_export else opsrunner.models.Llama
    model = kind(opsrunner.Context(arguments.device), arguments.folder)
    chat = [{"role": "system", "content": "You are a helpful assistant."}]
    with opsrunner.Engine(model, max_batch=1, cache_tokens=8192) as engine:
        for question in arguments.questions or sys.stdin:
            chat.append({"role": "user", "content": question.strip()})
            # The earlier turns are found in the caches.
            answer = engine.submit(chat, arguments.max_new)
            for piece in answer.stream_text():
                print(piece, end="", flush=True)
            print()
            chat.append({"role": "assistant", "content": answer.text()})


if __name__ == "__main__":
    try:
        main()
    except opsrunner.Error as error:
        sys.exit(f"chat.py: {error}")
