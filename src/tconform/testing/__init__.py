"""All that a suite is written with. docs/writing-invariants.md is the guide."""

from tconform.cases.draw import Draw, strategy
from tconform.cases.models import ATTENTIONS, tiny_model
from tconform.cases.passes import plain_passes, rich_passes
from tconform.cases.prompts import Case, Prompt, padded, plain_prompt, rich_prompt
from tconform.models.families import EVERY, OTHERS, ROTARY, ROUTED, USUAL, WINDOWED
from tconform.models.spec import ModelSpec
from tconform.testing.checks import each
from tconform.testing.compare import (
    assert_at_least,
    assert_at_most,
    assert_conforms,
    assert_equal,
)
from tconform.testing.endings import Unsupported, may_refuse, unsupported_on, where_offered
from tconform.testing.recording import assert_same_results, assert_unchanged
from tconform.testing.traced import call

__all__ = [
    "ATTENTIONS",
    "EVERY",
    "OTHERS",
    "ROTARY",
    "ROUTED",
    "USUAL",
    "WINDOWED",
    "Case",
    "Draw",
    "ModelSpec",
    "Prompt",
    "Unsupported",
    "assert_at_least",
    "assert_at_most",
    "assert_conforms",
    "assert_equal",
    "assert_same_results",
    "assert_unchanged",
    "call",
    "each",
    "may_refuse",
    "padded",
    "plain_passes",
    "plain_prompt",
    "rich_passes",
    "rich_prompt",
    "strategy",
    "tiny_model",
    "unsupported_on",
    "where_offered",
]
