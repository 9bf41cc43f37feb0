"""`opsrunner export`, and `opsrunner generate` on text."""

import argparse
import importlib.util
import json
import re
import sys
import time
from collections.abc import Sequence

from . import _core
from ._arguments import sampling
from ._context import Context
from ._engine import Engine
from ._error import Error
from ._progress import progress, stage
from ._text import Chat, Text
from .models import Exported, Llama

#: The codes of errors that are no fault of the input.
_RUN_FAILED = ("library", "device", "memory", "internal", "probe", "rank")
#: The characters that would act on a terminal.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def needs_python(words: Sequence[str]) -> bool:
    has_text = any(word.partition("=")[0] in ("--prompt", "--chat") for word in words)
    return bool(words) and (words[0] == "export" or (words[0] == "generate" and has_text))


def _export(flags: argparse.Namespace) -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise Error(
            "library", "export needs PyTorch and transformers: pip install 'opsrunner[export]'"
        )
    with progress(f"exporting {flags.checkpoint}"):
        stage("importing PyTorch")
        from .pytorch import export_pretrained

        start = time.perf_counter()
        export_pretrained(flags.checkpoint, flags.out, flags.dtype)
    if flags.json:
        print(json.dumps({"folder": flags.out, "seconds": time.perf_counter() - start}))


def _generate(flags: argparse.Namespace) -> None:
    kind = Exported if _core.is_exported(flags.folder) else Llama
    model = kind(Context(flags.device), flags.folder, flags.dtype, flags.quantize)
    prompt: str | Chat = flags.prompt
    if flags.chat is not None:
        turns = {"system": flags.system, "user": flags.chat}
        prompt = [{"role": role, "content": own} for role, own in turns.items() if own is not None]
    text = Text(model.checkpoint)
    tokens = len(text.encode(prompt)) + min(max(flags.max_new, 0), 1 << 20)
    temperature, top_k, top_p, seed = sampling(
        flags.temperature, flags.top_k, flags.top_p, flags.seed
    )
    # An encoder's tokens have pages of their own.
    with Engine(model, max_batch=1, cache_tokens=tokens + 32, tokenizer=text.tokenizer) as engine:
        generation = engine.submit(
            prompt,
            flags.max_new,
            stop_at_eos=not flags.ignore_eos,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed or 0,
            logit_rules=not flags.no_logit_rules,
        )
        if flags.json:
            ids = generation.wait()
            print(json.dumps({"text": generation.text(), "ids": ids, "finish": generation.finish}))
            return
        for piece in generation.stream_text():
            print(_CONTROLS.sub(lambda found: ascii(found[0])[1:-1], piece), end="", flush=True)
        print()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="opsrunner")
    commands = parser.add_subparsers(required=True)

    export = commands.add_parser(
        "export", description="Make a transformers model into a folder for the other commands."
    )
    export.set_defaults(command=_export)
    export.add_argument("checkpoint", metavar="HF_FOLDER", help="The export refers to its files")
    export.add_argument("out", metavar="OUT", help="The folder to write")

    generate = commands.add_parser("generate", description="Continue a text, or answer a message.")
    generate.set_defaults(command=_generate)
    generate.add_argument("folder", metavar="FOLDER", help="An export, or a Llama's folder")
    prompt = generate.add_mutually_exclusive_group(required=True)
    prompt.add_argument("--prompt", metavar="TEXT", help="The text to continue, or to encode")
    prompt.add_argument("--chat", metavar="TEXT", help="A user's message, for the chat template")
    generate.add_argument("--system", metavar="TEXT", help="A system message before that of --chat")
    generate.add_argument("--max-new", type=int, default=32, metavar="N", help="(default: 32)")
    generate.add_argument("--ignore-eos", action="store_true", help="Go on after an end token")
    generate.add_argument("--no-logit-rules", action="store_true", help="Of the generation config")
    generate.add_argument("--temperature", type=float, metavar="T")
    generate.add_argument("--top-k", type=int, metavar="K")
    generate.add_argument("--top-p", type=float, metavar="P")
    generate.add_argument("--seed", type=int, metavar="N", help="(default: 0)")
    generate.add_argument("--device", default="best", metavar="D", help="cpu or cuda[:N]")
    generate.add_argument("--quantize", metavar="Q", help="fp8, int8 or int4")

    for command in (export, generate):
        command.add_argument(
            "--dtype", metavar="T", help="f32, f16 or bf16 (default: the config's)"
        )
        command.add_argument("--json", action="store_true", help="Print the result as JSON")
    return parser


def run(words: Sequence[str]) -> int:
    """Gives the exit status."""
    parser = _parser()
    flags = parser.parse_args(words)
    if getattr(flags, "system", None) is not None and flags.chat is None:
        parser.error("--system needs --chat")
    try:
        flags.command(flags)
    except Error as error:
        print(f"opsrunner: {error}", file=sys.stderr)
        return 1 if error.code in _RUN_FAILED else 2
    except KeyboardInterrupt:
        return 130
    return 0
