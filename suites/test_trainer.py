"""Trainer, for a few steps."""

from hypothesis import given
from msgspec.structs import replace

from tconform.cases import trainers
from tconform.reference.decoder import IGNORED_LABEL
from tconform.testing import EVERY, assert_conforms, assert_equal, assert_same_results, call, each


def new_trainer(subject, case, **arguments):
    model = subject.build(case.model)
    model.require("Trainer", *["a Trainer's own loss"] * ("a loss of its own" in case.parts))
    folder = call(subject.checkpoints.new_folder, into="folder").name
    given = (model.module, folder, case.rows, list(case.parts))
    return call(subject.trainers.new_trainer, *given, **case.arguments | arguments, into="trainer")


def trained(subject, case, trainer, **how):
    return call(subject.trainers.trained, trainer, case.prompt.ids[:1, :2], **how, into="results")


def batches(size, accumulation):
    return {"per_device_train_batch_size": size, "gradient_accumulation_steps": accumulation}


@each(family=EVERY, weight=0.1, needs="accelerate")
@given(case=trainers.accumulations())
def test_a_step_descends_the_gradient(subject, case):
    """One step over all rows, in however many batches, moves each weight against the gradient of
    the mean loss of all their tokens."""
    case = replace(case, arguments={}, parts=())
    sizes = batches(case.batch, -(-case.prompt.batch // case.batch))
    trainer = new_trainer(subject, case, **sizes, max_steps=1, learning_rate=1.0)
    results, truth = trained(subject, case, trainer), subject.build(case.model).truth
    loss, gradients = truth.train(
        case.prompt, case.prompt.ids.masked_fill(~case.prompt.real, IGNORED_LABEL)
    )
    assert_conforms("loss", results["mean loss"], loss)
    weights = call(subject.models.weights_of, trainer.model, into="weights")
    for name, weight in truth.weights().items():
        assert_conforms(f"weight {name}", weights[name], weight - gradients[name])


@each(family=EVERY, weight=0.2, needs="accelerate")
@given(case=trainers.accumulations())
def test_accumulated_batches_equal_one_large_batch(subject, case):
    """Accumulating gradients gives the losses and the model of one large batch, with rows of
    unequal length and a last batch that is not full (the docs of `TrainingArguments`)."""
    sizes = [batches(case.batch, case.accumulation), batches(case.batch * case.accumulation, 1)]
    accumulated, large = (
        trained(subject, case, new_trainer(subject, case, **size)) for size in sizes
    )
    assert_equal("steps", accumulated["steps"], large["steps"])
    for name in ("learning rates", "mean loss", "logits"):
        assert_conforms(name, accumulated[name], large[name])


@each(family=EVERY, weight=0.2, needs="accelerate")
@given(case=trainers.interruptions())
def test_a_resumed_run_equals_an_uninterrupted_one(subject, case):
    """A new model that resumes from a checkpoint ends with the weights of the run that saved it,
    under shuffling, dropout, momentum and a schedule (the docs of `Trainer.train`)."""
    arguments = batches(case.batch, case.accumulation) | {"max_steps": case.interrupted_at + 3}
    saving = {"save_strategy": "steps", "save_steps": case.interrupted_at}
    first = new_trainer(subject, case, **arguments, **saving)
    whole = trained(subject, case, first)
    other = replace(case, model=replace(case.model, seed=case.model.seed + 1))
    checkpoint = first.args.output_dir + f"/checkpoint-{case.interrupted_at}"
    resumed = trained(
        subject, case, new_trainer(subject, other, **arguments), resume_from_checkpoint=checkpoint
    )
    assert_equal("steps", resumed["steps"], whole["steps"])
    for name in ("learning rates", "logits"):
        assert_conforms(name, resumed[name], whole[name])


@each(family=EVERY, weight=0.01, needs="processes")
@given(case=trainers.accumulations())
def test_two_processes_equal_one(subject, case):
    """Two processes that each take half of every batch train the model that one process trains."""
    whole_batches = [n % case.prompt.batch for n in range(4 * case.batch * case.accumulation)]
    case = replace(case, prompt=case.prompt.rows(whole_batches), parts=())
    one = new_trainer(subject, case, **batches(2 * case.batch, case.accumulation))
    given = (subject.build(case.model).module, case.rows, case.prompt.ids[:1, :2])
    arguments = case.arguments | batches(case.batch, case.accumulation)
    both = call(subject.trainers.in_two_processes, *given, **arguments, into="logits")
    expected = trained(subject, case, one)["logits"]
    for rank in (0, 1):
        assert_conforms(f"process {rank}: logits", both[rank], expected)


@each(family=EVERY, topic=["stepping"], weight=0.4, needs="accelerate")
@each(family=EVERY, topic=["evaluating", "saving", "resuming"], weight=0.2, needs="accelerate")
@given(case=trainers.any_runs())
def test_any_run_gives_the_same(subject, case):
    """Trainer gives the same model, logs, events, checkpoints and predictions on both builds, for
    any mix of optimisers, schedules, batches, evaluation and saving, and when it resumes."""
    subject.build(case.model).require("Trainer")

    def run():
        trainer, ids, how = new_trainer(subject, case), case.prompt.ids[:1, :2], {}
        if case.interrupted_at:
            trained(subject, case, trainer)
            folder = call(
                subject.trainers.checkpoint_of, trainer, case.interrupted_at - 1, into="folder"
            )
            trainer, how = new_trainer(subject, case), {"resume_from_checkpoint": call(str, folder)}
        return call(subject.trainers.everything_about, trainer, ids, **how, into="results")

    assert_same_results("the run", run)
