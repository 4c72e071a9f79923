import base64

import pytest

from omni.core.errors import OmniError
from omni.core.images import Attachment
from tests.support.judging import rules
from tests.support.session_parts import HIDE_PINS, Parts, in_event_loop

HIDE_PINS_IN_PROMPTS = rules(HIDE_PINS | {"on": "request"})


@in_event_loop
async def test_a_denied_prompt_halts_the_turn_and_is_not_recorded():
    parts = Parts(rules({"on": "request", "when": "true", "verdict": "deny"}))
    await parts.prompts.accept("Go.", "", ())
    assert parts.context.turn.status == "denied" and not parts.events("message")


@in_event_loop
async def test_rules_see_an_attached_text_file():
    parts = Parts(HIDE_PINS_IN_PROMPTS)
    file = Attachment(name="a.txt", media_type="text/plain", data=base64.b64encode(b"PIN-1").decode())
    message = await parts.prompts.accept("Read it.", "", [file])
    assert message.text == 'Read it.\n\n<file name="a.txt">\nHIDDEN\n</file>'
    assert [(event.text, event.by) for event in parts.events("message")] == [(message.text, "ann")]


@in_event_loop
async def test_an_image_is_refused_where_the_harness_takes_none():
    with pytest.raises(OmniError, match="cannot take image/png"):
        await Parts().prompts.accept("Look.", "", [Attachment(name="a.png", media_type="image/png", data="")])


@in_event_loop
async def test_a_prompt_that_the_vendor_already_has_is_rewritten_later():
    prompts = Parts(HIDE_PINS_IN_PROMPTS).prompts
    assert (await prompts.accept_typed("Use PIN-7.")).allowed
    assert prompts.apply_rewrites("<user>Use PIN-7.</user>") == "<user>Use HIDDEN.</user>"
