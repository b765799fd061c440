"""Loading, saving, configs and a model's own methods do what they did on the build before."""

from functools import partial

from hypothesis import given

from tconform.cases import loading
from tconform.models.config import config_for
from tconform.models.families import model_type
from tconform.testing import EVERY, assert_same_results, call, each


@each(family=EVERY, weight=2)
@given(case=loading.loadings())
def test_any_files_load_and_save_the_same(subject, case):
    """`from_pretrained` gives the same dtypes, weights, ties, settings and outputs on both builds,
    with its arguments left out or in conflict with the files, and for files that are incomplete or
    hold too much. `save_pretrained` then writes the same, and that loads the same."""
    subject.prepare(case.model)
    files, folder = subject.files(case), call(subject.checkpoints.new_folder, into="folder").name
    variant = {key: value for key, value in case.options["saving"].items() if key == "variant"}

    def load_what_was_saved():
        return files.facts(
            call(subject.loading.load_as, case.name, folder, **variant, into="model")
        )

    assert_same_results("loaded", lambda: files.facts(files.load()))
    assert_same_results("saved", lambda: files.save(files.load(), folder))
    assert_same_results("loaded again", load_what_was_saved)


def config_class_and_keys(subject, case):
    keys = {key: value for key, value in config_for(case.model).items() if key != "model_type"}
    return subject.transformers.CONFIG_MAPPING[model_type(case.model.family)], keys


def travelled(subject, config, case):
    for trip, _ in case.steps:
        config = call(subject.configs.after_a_trip, config, trip, into="config")
    return config


@each(family=EVERY, weight=2.5)
@given(case=loading.configurings())
def test_any_config_means_the_same(subject, case):
    """A config holds the same values and makes the same model on both builds, by whichever route it
    gets its keys and after any round trips, and leaves alone the values that it was given."""
    subject.prepare(case.model)
    kind, base = config_class_and_keys(subject, case)
    shown = [key for key in case.config if not key.startswith(loading.KEPT_ELSEWHERE)]

    def make():
        keys = call(dict, **subject.calls.materialised(case.config), into="keys")
        config = call(
            subject.configs.made_by, case.name, kind, base, keys, "config.json", into="config"
        )
        return travelled(subject, config, case), keys

    def values():
        config, keys = make()
        return {
            "values": call(
                subject.configs.values_in,
                config,
                [*shown, "num_labels", "id2label", "own_key", "pad_token_id"],
            ),
            "likeness": call(subject.configs.likeness, config),
            "what it was given": call(repr, keys),
        }

    def logits():
        return {"logits": subject.build(case.model, make()[0]).run(case.prompt)[0]}

    assert_same_results("the config", values)
    assert_same_results("its model", logits)


@each(family=EVERY, weight=1.5)
@given(case=loading.generation_configs())
def test_any_generation_config_means_the_same(subject, case):
    """A `GenerationConfig` holds the same values and picks the same mode on both builds, by
    whichever route it gets its settings and after any round trips."""
    subject.prepare(case.model)
    kind, settings = (
        subject.transformers.GenerationConfig,
        subject.calls.materialised(case.arguments),
    )

    def values():
        if case.name == "model config":
            config = kind.from_model_config(
                subject.new_config(case.model, **settings), into="config"
            )
        else:
            route = (case.name, kind, {"bos_token_id": 2}, settings, "generation_config.json")
            config = call(subject.configs.made_by, *route, into="config")
        config = travelled(subject, config, case)
        return {
            "values": call(
                subject.configs.values_in,
                config,
                [*case.arguments, "bos_token_id", "pad_token_id", "own_key"],
            ),
            "likeness": call(subject.configs.likeness, config),
            "hashable": call(hash, config)
            == call(hash, call(subject.configs.after_a_trip, config, "deepcopy")),
            "mode": config.get_generation_mode().value,
        }

    assert_same_results("the settings", values)


@each(family=EVERY, of=["generation", "model"], weight=0.05)
@given(case=loading.lone_settings())
def test_any_lone_setting_is_saved_the_same(subject, case):
    """Each value of each setting, with all others left out, comes back from its file the same on
    both builds. In a mix, one value that is refused would hide the others."""
    subject.prepare(case.model)
    kind, base = subject.transformers.GenerationConfig, {}
    if case.name == "model":
        kind, base = config_class_and_keys(subject, case)

    def saved(key, value):
        config = kind(**base | subject.calls.materialised({key: value}), into="config")
        config = call(subject.configs.after_a_trip, config, "saved", into="config")
        value = call(subject.configs.values_in, config, [key], into="values")
        return {"value": value, "is plain JSON": call(subject.configs.is_plain_json, config)}

    for key, value in case.steps:
        assert_same_results(f"{key}={value}", partial(saved, key, value))


@each(family=EVERY, weight=2.5)
@given(case=loading.method_calls())
def test_any_method_does_the_same(subject, case):
    """A model with any head does the same on both builds when it is resized, given other parts or
    functions, described, built anew, checkpointed, pickled or run in another precision."""
    subject.prepare(case.model)
    model = subject.with_head(case.model, case.options["class"])
    method = partial(call, getattr(subject.methods, case.name), model, case.prompt.ids)
    assert_same_results(case.name, partial(method, **case.arguments))
    then = (model, case.options["then"])
    assert_same_results(f"then {then[1]}", partial(call, subject.methods.changed_by, *then))
