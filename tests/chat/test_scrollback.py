"""What is printed during a chat, at a real terminal."""

import asyncio
import io
import os

from prompt_toolkit.application import create_app_session
from prompt_toolkit.data_structures import Size
from prompt_toolkit.output.vt100 import Vt100_Output

from omni.cli.chat.scrollback import above_the_input


def test_text_for_a_terminal_that_has_hung_up_does_not_turn_the_interruption_into_a_failure():
    ours, theirs = os.openpty()

    async def chat():
        with above_the_input() as scrollback:
            print("drawn")
            await scrollback.draw()
            assert os.read(ours, 1) == b"d"

            os.close(ours)
            print("still to draw")
            return "interrupted"

    with io.TextIOWrapper(io.FileIO(theirs, "w"), encoding="utf-8") as terminal:
        output = Vt100_Output(terminal, lambda: Size(24, 80), enable_cpr=False)
        with create_app_session(output=output):
            assert asyncio.run(chat()) == "interrupted"
