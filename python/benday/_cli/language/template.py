"""Renders chats through a model's own template, and finds the assistant's turns in the result."""

import json
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from benday._checks import Error
from benday._cli.language.rows import Chat, Message

_STAND_IN = "\ue000turn\ue001"  # Of characters that Unicode leaves to private use.


class _Generation(Extension):
    """A tag that marks the assistant's text for transformers, and adds nothing."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it so.)

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class Template:
    def __init__(self, source: str, variables: dict[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        helpers = {"raise_exception": _raise, "strftime_now": datetime.now().strftime}
        try:
            self._template = environment.from_string(source, variables | helpers)
        except TemplateError as error:
            raise Error(f"the model's chat template is not valid: {error}") from None

    def render(
        self, chat: Chat, messages: list[Message] | None = None, *, asks: bool = False
    ) -> str:
        """With `asks`, it ends in the header of the assistant's next turn."""
        try:
            return self._template.render(
                messages=chat.messages if messages is None else messages,
                tools=chat.tools,
                documents=None,
                add_generation_prompt=asks,
            )
        except Exception as error:  # A template may raise whatever Python does.
            raise Error(f"the model's chat template fails on {chat.place}: {error}") from None

    def around(self, chat: Chat, turn: int) -> tuple[str, str]:
        """The text before and after that turn's content.

        The other turns stay, since a template may write a turn differently once it is not the last.
        """
        messages = [*chat.messages]
        messages[turn] = messages[turn] | {"content": _STAND_IN}
        before, found, after = self.render(chat, messages).partition(_STAND_IN)
        if not found:  # Some write a call of a tool instead of the content.
            messages[turn] = {"role": "assistant", "content": _STAND_IN}
            before, found, after = self.render(chat, messages).partition(_STAND_IN)
        if not found:
            raise Error(f"the model's chat template leaves out a turn of {chat.place}")
        return before, after

    def replies(self, chat: Chat, text: str) -> list[tuple[int, int, Message]]:
        """For each of the assistant's turns, where in `text` its header and its content end."""
        turns = [i for i, message in enumerate(chat.messages) if message["role"] == "assistant"]
        if not turns:
            raise Error(
                f"{chat.place} has no turn of the assistant's, so there is nothing to learn"
            )
        header, end, replies = self._header(chat), 0, []
        for turn in turns:
            before, after = self.around(chat, turn)
            start = _end_of_header(before, header, end)
            if not text.startswith(before[:start]) or not text.endswith(after):
                raise Error(
                    f"the model's chat template does not keep the turns of {chat.place} apart"
                )
            end = len(text) - len(after)
            replies.append((start, end, chat.messages[turn]))
        return replies

    def _header(self, chat: Chat) -> str:
        asked: list[Message] = [{"role": "user", "content": _STAND_IN}]
        without, whole = (self.render(chat, asked, asks=asks) for asks in (False, True))
        without, whole = without.partition(_STAND_IN)[2], whole.partition(_STAND_IN)[2]
        same = next(
            (i for i, (a, b) in enumerate(zip(without, whole, strict=False)) if a != b),
            len(without),
        )
        return whole[same:]


def _end_of_header(before: str, header: str, earliest: int) -> int:
    """A prompt may go on further than a written turn does, such as to open the model's thoughts."""
    for length in range(len(header), 0, -1):
        if (found := before.rfind(header[:length], earliest)) >= 0:
            return found + length
    return len(before)
