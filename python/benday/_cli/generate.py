"""Let a language model continue a prompt."""

import argparse
import math
import time
from collections.abc import Iterator

import numpy as np

from benday import _checks, _native
from benday._arrays import Array
from benday._checks import Error
from benday._cli import options
from benday._cli.models import ModelFile
from benday._cli.output import print_json
from benday._printable import printable_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "prompt",
        metavar="PROMPT",
        help="the user's turn or, without a chat template, the start of a text",
    )
    add("--max-new-tokens", type=options.positive, default=256, metavar="N", help="default: 256")
    add(
        "--raw", action="store_true", help="continue the prompt as it is, without the chat template"
    )
    add(
        "--temperature",
        type=float,
        metavar="X",
        help="sample, rather than take the likeliest token",
    )
    add("--top-k", type=options.positive, metavar="N", help="sample from the N likeliest")
    add("--top-p", type=float, metavar="X", help="sample from the likeliest that have this share")
    add("--seed", type=int, metavar="N", help="for sampling (default: 0)")
    options.add_tokenizer_argument(parser)


class _Sampler:
    def __init__(self, args: argparse.Namespace) -> None:
        self._temperature, self._most = args.temperature or 0.0, args.top_k
        self._share = 1.0 if args.top_p is None else args.top_p
        if not 0 <= self._temperature < math.inf or not 0 < self._share <= 1:
            raise Error("--temperature must be at least 0, and --top-p above 0 and at most 1")
        if not self._temperature:
            options.refuse_given(args, ["top_k", "top_p", "seed"], "needs a --temperature above 0")
        self._random = np.random.default_rng(_checks.integer("--seed", args.seed or 0, 0))

    def choose(self, logits: Array) -> int:
        if not np.isfinite(logits.max()):
            raise Error("the model's logits are not finite")
        if not self._temperature:
            return int(logits.argmax())
        order = np.argsort(-logits, kind="stable")[: self._most]
        sums = np.cumsum(
            np.exp((logits[order].astype(np.float64) - logits[order[0]]) / self._temperature)
        )
        total = sums[np.searchsorted(sums, self._share * sums[-1])]
        return int(order[np.searchsorted(sums, self._random.random() * total)])


def execute(args: argparse.Namespace) -> None:
    from tokenizers.decoders import DecodeStream

    from benday._cli.language.vocabulary import Vocabulary

    sampler, model = _Sampler(args), ModelFile(args.model, file=args.file, task=args.task)
    threads, precision = _checks.threads(args.threads), args.precision or "float32"
    generator = _native.Generator(model.native, args.device, threads, precision)
    vocabulary = Vocabulary(model, args.tokenizer)
    prompt, times = vocabulary.prompt(args.prompt, args.raw), [time.monotonic()]

    def tokens() -> Iterator[int]:
        token = None
        while len(times) <= args.max_new_tokens and token not in vocabulary.stops:
            token = sampler.choose(
                generator.start(prompt) if token is None else generator.append(token)
            )
            times.append(time.monotonic())
            yield token

    if not args.json:
        stream = DecodeStream(skip_special_tokens=True)
        for token in tokens():
            print(
                printable_lines(stream.step(vocabulary.tokenizer, token) or ""), end="", flush=True
            )
        print()
        return
    ids = list(tokens())
    print_json(
        {
            "text": vocabulary.tokenizer.decode(ids, skip_special_tokens=True),
            "token_ids": ids,
            "prompt_tokens": len(prompt),
            "first_token_seconds": times[1] - times[0],
            "seconds": times[-1] - times[0],
        }
    )
