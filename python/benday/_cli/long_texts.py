"""Shortens texts before they are tokenised, since a tokenizer takes 100 bytes for a character."""

import re
from typing import Any

from benday._cli.tables import Text

# A cut changes only the tokens of the word that it falls in, and so many are kept beyond it.
_SPARE_TOKENS = 128
_CHARACTERS_A_TOKEN = 8
_PIECE, _CONTEXT = 1 << 16, 1 << 10  # In characters, for counting tokens.
_WORD_END = re.compile(r"(?<=\S)\s")


class Shortener:
    """Its texts give the same tokens as the whole ones, once both are cut to `length` tokens."""

    def __init__(self, tokenizer: Any, length: int, cuts_left: bool) -> None:
        self._tokenizer, self._cuts_left = tokenizer, cuts_left
        self._is_unigram = type(tokenizer.model).__name__ == "Unigram"
        self._tokens = length + _SPARE_TOKENS
        self.longest = 2 * _CHARACTERS_A_TOKEN * self._tokens  # Texts up to this stay whole.

    def shorten(self, text: Text) -> Text:
        """The tokenizer must not truncate meanwhile."""
        parts = [self._keep(part, self._tokens) for part in text]
        counts = list(map(self._count, parts))
        if len(text) == 2 and min(counts) * 2 >= self._tokens - _SPARE_TOKENS - 8:
            # Both may be cut, and the longer then gets the odd token, so it must stay the longer.
            first, second = (
                count if part is whole else self._count_in_pieces(whole)
                for count, part, whole in zip(counts, parts, text, strict=True)
            )
            longer = int(second >= first)
            parts[longer] = self._keep(text[longer], max(self._tokens, counts[1 - longer] + 1))
        return tuple(parts)

    def _count(self, text: str) -> int:
        return len(self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0])

    def _keep(self, text: str, tokens: int) -> str:
        """The end that is not cut off, with at least so many tokens if the text has them."""
        size = _CHARACTERS_A_TOKEN * tokens
        while 2 * size < len(text):
            if self._cuts_left:
                part = text[_start_of_word(text, len(text) - size) :]
            elif self._is_unigram and _repeats(text, size):  # It splits a word as a whole.
                part = text[: end.start()] if (end := _WORD_END.search(text, size)) else text
            else:
                part = text[:size]
            if self._count(part) >= tokens:
                return part
            size = 2 * len(part)
        return text

    def _count_in_pieces(self, text: str) -> int:
        total, start = 0, 0
        while start < len(text):
            end = _WORD_END.search(text, start + _PIECE, start + 2 * _PIECE)
            stop = end.start() if end else start + _PIECE
            # What a tokenizer makes of the start of a text must count only once.
            context = text[max(start - _CONTEXT, 0) : start]
            total += self._count(context + text[start:stop]) - self._count(context)
            start = stop
        return total


def _start_of_word(text: str, position: int) -> int:
    """At or before `position`. Tokens are formed from the left, so a word's start decides them."""
    low = max(position - _PIECE, 0)
    ends = [match.start() for match in _WORD_END.finditer(text, low, position + 1)]
    if ends:
        return ends[-1]
    return 0 if not low or _repeats(text, position) else position


def _repeats(text: str, position: int) -> bool:
    """Within a word, a cut reaches far only along digits or a short pattern that repeats."""
    return len(set(text[position : position + _CONTEXT])) < 16
