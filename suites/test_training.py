"""A training step: the loss and every gradient."""

from hypothesis import given
from msgspec.structs import replace

from tconform.cases import passes, training
from tconform.reference.decoder import balancing_loss
from tconform.testing import (
    ATTENTIONS,
    EVERY,
    OTHERS,
    ROUTED,
    assert_at_least,
    assert_conforms,
    call,
    each,
    where_offered,
)


def train(model, case):
    inputs = model.inputs(replace(case.prompt, embeds=False))
    inputs |= model.spelled({"labels": case.label_ids})
    if case.prompt.embeds:
        inputs["inputs_embeds"] = inputs.pop("input_ids")
    if case.num_items_in_batch:
        model.require("num_items_in_batch")
        inputs["num_items_in_batch"] = case.num_items_in_batch
    if case.preshifted:
        model.require("shift_labels")
        inputs |= case.preshifted_labels
    return model.train(**inputs)


def assert_gradient(model, name, step, expected):
    with where_offered(f"gradient of {name}"):
        model.require(f"weight {name}")
        assert_conforms(f"gradient of {name}", step.get(name), expected)


@each(family=EVERY, attention=ATTENTIONS, weight=1.2)
@each(family=OTHERS, weight=0.1)
@given(case=training.training_steps())
def test_loss_and_gradients_equal_the_reference(subject, case):
    """The loss is the cross-entropy of each next label that is not -100, averaged or else divided
    by `num_items_in_batch`, and the gradients are its derivatives (the docs of `forward`)."""
    model = subject.build(case.model)
    model.require("shifted labels")
    step = train(model, case)
    loss, gradients = model.truth.train(case.prompt, case.label_ids, case.num_items_in_batch)
    assert_conforms("loss", step["loss"], loss)
    for name, gradient in gradients.items():
        assert_gradient(model, name, step, gradient)


@each(family=EVERY, kind=["reentrant", "nonreentrant"], weight=0.6)
@each(family=OTHERS, weight=0.1, kind=["either"])
@given(case=training.checkpointed_steps())
def test_checkpointing_changes_nothing(subject, case):
    """Recomputing activations gives the same loss and gradients, under dropout too (Chen et al.
    2016)."""
    model = subject.build(case.model)
    model.require("checkpointing")
    if not case.reentrant:
        model.require("a choice of checkpointing")
    if case.frozen_embeddings:
        call(subject.models.freeze_embeddings, model.module)
    plain = train(model, case)
    choice = [] if model.lacks("a choice of checkpointing") else [{"use_reentrant": case.reentrant}]
    model.module.gradient_checkpointing_enable(*choice)
    lengths = model.watch_layers()
    recomputed = train(model, case)

    model.truth.run(case.prompt)  # for the tolerance
    assert_at_least("passes through the first layer", call(len, lengths), 2)
    assert_conforms("loss", recomputed["loss"], plain["loss"])
    for name in model.gradient_names:
        if not (case.frozen_embeddings and "embed" in name):
            assert_gradient(model, name, recomputed, plain.get(name))


@each(family=ROUTED)
@given(case=training.routed_steps())
def test_the_balancing_loss_follows_its_paper(subject, case):
    """The router's logits are returned as they are, and the loss that spreads the real tokens over
    the experts is the Switch Transformer's (Fedus et al. 2021)."""
    model = subject.build(case.model)
    expected = model.truth.run(case.prompt)
    output = model.run(case.prompt, output_router_logits=True)
    merits, real = expected.merits[0].flatten(end_dim=1), expected.real.flatten()
    assert_conforms("router logits", output.router_logits[0], merits, where=real)
    loss = balancing_loss(merits[real], case.model.active_experts)
    assert_conforms("balancing loss", output.aux_loss, loss)


@each(family=EVERY, weight=0.3)
@given(case=passes.rich_passes())
def test_a_replica_runs_like_the_model(subject, case):
    """A `DataParallel` replica has no parameters of its own, and gives the same logits (torch's
    docs of `DataParallel`). This needs no GPU."""
    model = subject.build(case.model)
    expected = model.truth.run(case.prompt)
    inputs = model.inputs(case.prompt)
    replica = call(subject.models.replica_of, model.module, into="replica")
    assert_conforms(
        "logits", replica(**inputs, into="output").logits, expected.logits, where=expected.real
    )
