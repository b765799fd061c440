"""Tokenizers: ids, text, padding, saving, chat templates, stop strings and streamers."""

from functools import partial

from hypothesis import given

from tconform.cases import texts
from tconform.cases.texts import KINDS
from tconform.testing import (
    assert_equal,
    assert_same_results,
    call,
    each,
    unsupported_on,
    where_offered,
)


def made_for(subject, case):
    subject.require_its_own_tokenizers()
    return call(subject.tokenizers.tiny_tokenizer, case.kind, **case.file, into="made")


def loaded(subject, case):
    files = (made_for(subject, case), case.declared, case.model_type, case.stated, case.layout)
    tokenizer = call(subject.tokenizers.loaded_tokenizer, *files, **case.passed, into="tokenizer")
    for change, value in case.changes:
        tokenizer = call(subject.tokenizers.changed, tokenizer, change, value, into="tokenizer")
    return tokenizer


def loaded_if_it_can_be(subject, case):
    """Nothing promises that every class takes every file and option."""
    with unsupported_on(Exception, saying=""):
        return loaded(subject, case)


@each(kind=KINDS, weight=2)
@given(case=texts.generic_texts())
def test_the_file_decides(subject, case):
    """`PreTrainedTokenizerFast` gives the ids, masks, offsets and text that the `tokenizers`
    library gives for the same `tokenizer.json`, with any padding and truncation (its docstring)."""
    tokenizer, made, rows = loaded(subject, case), made_for(subject, case), list(case.texts)
    wanted = {"return_special_tokens_mask": True, "return_offsets_mapping": True}
    shape = {"truncation": False} | case.arguments
    for change in case.earlier:
        call(subject.texts.call_nearly_alike, tokenizer, rows, change, **shape)
    encoded = tokenizer(rows, **shape, **wanted, into="encoded")
    expected = call(
        subject.tokenizers.as_the_library_does, made, rows, case.stated, **shape, into="expected"
    )
    for name in ("input_ids", "attention_mask", "special_tokens_mask", "offset_mapping"):
        assert_equal(name, encoded[name], expected[name])
    for skips in (False, True):
        options, ids = {"skip_special_tokens": skips}, expected["input_ids"]
        text = tokenizer.batch_decode(
            ids, **options, clean_up_tokenization_spaces=False, into="text"
        )
        assert_equal(
            "text" + " without special tokens" * skips, text, made.decode_batch(ids, **options)
        )


@each(kind=KINDS, weight=1.5)
@given(case=texts.changed_texts())
def test_a_batch_and_a_saved_copy_agree(subject, case):
    """With any options and changes, `PreTrainedTokenizerFast` gives a text the same ids in a batch
    as alone, and after `save_pretrained` and `from_pretrained` as before."""
    tokenizer, rows = loaded_if_it_can_be(subject, case), list(case.texts)
    together = tokenizer(rows, into="together")["input_ids"]
    for number, text in enumerate(rows):
        assert_equal(f"row {number}", together[number], tokenizer(text, into="alone")["input_ids"])
    saved = call(subject.tokenizers.changed, tokenizer, "copy", "saved", into="saved")
    assert_equal("ids after saving", saved(rows, into="again")["input_ids"], together)
    shaped = [one(rows, padding=True, truncation=True)["input_ids"] for one in (saved, tokenizer)]
    assert_equal("padded and cut after saving", *shaped)
    sides = [
        call(subject.texts.description_of, one)["sides and limit"] for one in (saved, tokenizer)
    ]
    assert_equal("sides and limit after saving", *sides)
    assert_equal(
        "text after saving", saved.batch_decode(together), tokenizer.batch_decode(together)
    )


@each(kind=KINDS, weight=5)
@given(case=texts.any_texts())
def test_any_tokenizer_gives_the_same(subject, case):
    """Both builds give the same tokens, ids, text and padding, for any class, any options stated or
    left out, and after any changes to the tokenizer."""
    tokenizer, uses, rows = loaded_if_it_can_be(subject, case), subject.texts, list(case.texts)
    for name, function, inputs, options in [
        ("the tokenizer", uses.description_of, (), {}),
        ("the call", uses.call_of, (rows, case.form), case.arguments),
        ("each text", uses.readings_of, (rows,), case.decoding),
        ("padding", uses.padding_of, (rows,), case.arguments),
    ]:
        assert_same_results(name, partial(call, function, tokenizer, *inputs, **options))


@each(kind=KINDS, weight=2)
@given(case=texts.chats())
def test_any_chat_gives_the_same(subject, case):
    """`apply_chat_template` gives the same text, ids and masks on both builds, with any options."""
    given = (loaded_if_it_can_be(subject, case), list(case.texts), case.form)
    assert_same_results("the chat", partial(call, subject.texts.chat_of, *given, **case.arguments))


@each(kind=["byte_level"], weight=2)
@given(case=texts.collations())
def test_any_collator_gives_the_same(subject, case):
    """A data collator makes the same batch on both builds, and leaves its rows alone."""
    given = (loaded(subject, case), list(case.texts), case.form)
    assert_same_results(case.form, partial(call, subject.texts.collated, *given, **case.arguments))


@each(kind=["byte_level"], weight=1.5)
@given(case=texts.streams())
def test_generate_stops_and_streams_as_it_decodes(subject, case):
    """A row stops with the token that completes a stop string, and a streamer's pieces join to the
    decoded text (the docstrings of `StopStringCriteria` and `TextStreamer`)."""
    tokenizer, rows = loaded(subject, case), list(case.texts)
    stream = call(subject.texts.streamed, tokenizer, rows, **case.arguments, into="stream")
    assert_equal("streamed text", stream["joined"], stream["decoded"])
    with (
        where_offered("tokens written"),
        unsupported_on(ValueError, saying="not used by the model"),
    ):
        lengths = call(subject.texts.stopped_at, tokenizer, rows, case.stops, into="lengths")
        assert_equal("tokens written", lengths["written"], lengths["needed"])
        stops = call(subject.texts.stops_across_tokens, tokenizer, rows[1], into="stops")
        assert_equal("where each stop string ends", stops["found"], stops["expected"])


@each(kind=KINDS, classes=["any"], weight=0.6)
@given(case=texts.streams())
def test_any_stream_gives_the_same(subject, case):
    """Stop strings and streamers do the same on both builds, for any tokenizer."""
    given = (loaded_if_it_can_be(subject, case), list(case.texts))
    assert_same_results("stopping", partial(call, subject.texts.stopped_at, *given, case.stops))
    assert_same_results(
        "streaming", partial(call, subject.texts.streamed, *given, **case.arguments)
    )
    across = partial(call, subject.texts.stops_across_tokens, given[0], case.texts[1])
    assert_same_results("stop strings", across)
