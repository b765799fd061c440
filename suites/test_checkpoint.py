"""Loading, saving and configuring."""

from copy import copy
from functools import partial

from hypothesis import given
from msgspec.structs import replace

from tconform.cases import checkpoints, passes
from tconform.models.blueprint import VARIANTS
from tconform.models.config import config_for, documented_defaults
from tconform.models.families import FAMILIES
from tconform.models.reading import flat_config
from tconform.testing import (
    EVERY,
    OTHERS,
    assert_at_least,
    assert_conforms,
    assert_equal,
    assert_same_results,
    assert_unchanged,
    call,
    each,
    may_refuse,
    where_offered,
)

STALE_BUFFER = "model.layers.0.self_attn.rotary_emb.inv_freq"
# How a release may turn down what it lacks: by naming it, or the shapes that it leads to.
ROPE_REFUSALS = ("rope_scaling", "rope_type", "rope_parameters")
WIDTH_REFUSALS = ("size mismatch for", "head_dim")


def assert_logits(name, model, case):
    assert_conforms(name, model.run(case.prompt).logits, model.truth.run(case.prompt).logits)


def refusing_what_it_lacks(subject, description):
    lacking = subject.lacks(description)
    saying = WIDTH_REFUSALS * ("option head_dim" in lacking) + ROPE_REFUSALS * bool(
        description.rope and lacking
    )
    return may_refuse(ValueError, KeyError, RuntimeError, saying=saying)


@each(family=EVERY, weight=0.005)
@given(case=checkpoints.own_files())
def test_the_users_own_config_loads(subject, case):
    """The file given to `--config` loads as it is, and gives a model of the sizes that it states.
    Shrinking it for the other checks could hide what a release turns down."""
    subject.prepare(case.model)
    model = call(subject.checkpoints.model_of_config, case.text, into="model")
    for name, size in case.sizes.items():
        assert_equal(f"option {name}", getattr(model.config, name), size)
    assert_at_least("parameters", model.num_parameters(), 1)


@each(family=EVERY, weight=1.3)
@given(case=checkpoints.checkpoints())
def test_a_checkpoint_loads_right_or_is_refused(subject, case):
    """`from_pretrained` gives the saved weights, with the buffers that the config implies, in every
    format and spelling that a release has written. Only what a release lacks may be refused."""
    subject.prepare(case.model, options=False)
    stale = {STALE_BUFFER: [case.model.head_dim // 2]} if case.stale_buffers else {}
    form = {"files": case.files, "strip": "model." * case.body_only}
    folder = subject.write_checkpoint(case.model, config_for(case.model), stale, **form)
    with refusing_what_it_lacks(subject, case.model):
        model = subject.load(case.model, folder)
    assert_logits("logits", model, case)
    if not subject.lacks(case.model):
        state = call(subject.models.weights_of, model.module, into="weights")
        for name, weight in model.truth.weights().items():
            with where_offered(f"weight {name}"):
                model.require(f"weight {name}")
                assert_conforms(f"weight {name}", state.get(name), weight)


@each(family=EVERY)
@given(case=checkpoints.saved_models())
def test_what_is_saved_means_the_same(subject, case):
    """The files of `save_pretrained` hold the model's weights and options, as our own reader finds
    them, and load back as the same model with the same generation settings."""
    model = subject.build(case.model)
    expected = model.truth.weights()
    model.require("generate", *(f"weight {name}" for name in expected))
    settings = {
        "max_new_tokens": 3,
        "repetition_penalty": 1.5,
        "eos_token_id": [2, 3],
        "use_cache": False,
    }
    call(subject.generation.configure, model.module, **settings)
    folder = call(subject.checkpoints.new_folder, into="folder").name
    shard_size = {"max_shard_size": "4KB"} if case.files == "sharded" else {}
    model.module.save_pretrained(folder, safe_serialization=True, **shard_size)

    saved = call(subject.checkpoints.saved_config, folder, into="saved")
    defaults = documented_defaults(case.model)
    for key, value in flat_config(defaults | case.effective_config).items():
        assert_equal(f"option {key}", saved.get(key, defaults.get(key)), value)
    weights = call(subject.checkpoints.saved_weights, folder, into="weights")
    for name, weight in expected.items():
        assert_conforms(f"weight {name}", weights.get(name), weight)
    assert_logits("logits after saving", model, case)

    loaded = subject.load(case.model, folder)
    assert_logits("logits after loading", loaded, case)
    for name, value in settings.items():
        assert_equal(f"setting {name}", getattr(loaded.module.generation_config, name), value)


@each(family=OTHERS, weight=0.2)
@given(case=passes.plain_passes())
def test_a_saved_model_loads_as_it_was(subject, case):
    """`save_pretrained` and then `from_pretrained` give a model with the same logits."""
    model = subject.build(case.model)
    model.require("saving")
    logits = model.after("reloaded", model.module)(**model.inputs(case.prompt)).logits
    assert_conforms("logits", logits, model.truth.run(case.prompt).logits)


@each(family=EVERY, weight=0.2)
@each(family=OTHERS, options=VARIANTS, weight=0.1)
@given(case=checkpoints.shared_checkpoints())
def test_the_same_files_give_the_same_results(subject, case):
    """Two builds that load the same config and weights give the same logits, inner states, losses
    and gradients, and miss the same number of weights. So they do with masked and packed rows, the
    caller's own cache and every argument that they take. This shows maths that is always wrong."""
    model = subject.from_checkpoint(case.model)
    model.require("keyword arguments")
    assert_logits("logits", model, case)
    assert_unchanged("unmatched weights", call(getattr, model.module, "unmatched", None))
    for name, (function, inputs) in case.calls.items():
        compute = partial(
            call, getattr(subject.outputs, function), model.module, **inputs, into="outputs"
        )
        assert_same_results(name, compute, model.module)


@each(family=EVERY, weight=0.4)
@given(case=checkpoints.unmodelled_configs())
def test_any_config_survives_saving(subject, case):
    """A config comes back from its file as it was, also with options that the reference lacks
    (the docs of `save_pretrained`)."""
    subject.prepare(case.model)
    options = FAMILIES[case.model.family].unmodelled
    config = subject.new_config(case.model, **options)
    keys = [*config_for(case.model), *options]
    changed = call(subject.checkpoints.changed_by_saving, config, keys, into="changed")
    assert_equal("options that changed", changed, {})


@each(family=EVERY, weight=0.8)
@given(case=checkpoints.configured_models())
def test_an_option_is_honoured_or_refused(subject, case):
    """A config option that changes the maths takes effect or raises. It is never ignored."""
    subject.prepare(case.model, options=False)
    with refusing_what_it_lacks(subject, case.model):
        model = subject.build(case.model, subject.new_config(case.model))
    assert_logits("logits", model, case)


@each(family=EVERY, route=["override"])
@each(family=EVERY, route=["edit", "attribute", "reuse"], weight=0.4)
@given(case=checkpoints.late_options())
def test_a_late_option_changes_only_itself(subject, case):
    """An option means the same, and leaves the others alone, whether it comes as an argument of
    `from_pretrained`, an edit of a saved `config.json`, an attribute set before building, or a
    value that another config was given before."""
    description, option = case.model, case.option
    subject.prepare(case.earlier or description)
    late = {option: config_for(description).get(option)}
    early = subject.new_config(case.earlier or description, without="" if case.earlier else option)
    match case.route:
        case "attribute":
            call(setattr, early, option, late[option])
            model = subject.build(description, early)
        case "reuse":
            shared = call(copy, late[option], into=option)
            subject.new_config(replace(description, theta=500.0), **{option: shared})
            model = subject.build(description, subject.new_config(description, **{option: shared}))
        case _:
            folder = subject.write_checkpoint(description, {})
            early.save_pretrained(folder)
            if case.route == "edit":
                call(subject.checkpoints.edit_config, folder, **late)
            model = subject.load(description, folder, **late if case.route == "override" else {})
    assert_logits("logits", model, case)
