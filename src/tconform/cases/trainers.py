"""A few steps of Trainer, on rows of unequal length."""

from typing import Any, ClassVar

from msgspec import field
from msgspec.structs import replace

from tconform.cases.calls import Menu
from tconform.cases.draw import Draw, strategy
from tconform.cases.models import CERTAIN, tiny_model
from tconform.cases.prompts import Case, padded, plain_prompt
from tconform.models.families import FAMILIES

OPTIMISING: Menu = {
    "optim": ("adamw_torch", "adamw_torch", "adamw_torch", "adafactor"),
    "weight_decay": (0.5,),
    "max_grad_norm": (0.3,),
    "lr_scheduler_type": (
        *("linear", "linear", "cosine", "cosine_with_restarts", "polynomial", "inverse_sqrt"),
        "constant_with_warmup",
    ),
    "warmup_steps": (1, 2),
    "gradient_checkpointing": (True,),
}
ANY: Menu = OPTIMISING | {
    "per_device_train_batch_size": (1, 3),
    "gradient_accumulation_steps": (2, 3, 2),
    "logging_steps": (2, 0.5),
    "eval_strategy": ("steps", "epoch"),
    "save_strategy": ("steps", "epoch"),
}
RARE: Menu = {
    "max_steps": (3, 7),
    "num_train_epochs": (1, 1.5, 3),
    "warmup_steps": (0.3,),
    "adam_beta1": (0.5,),
    "adam_beta2": (0.7,),
    "label_smoothing_factor": (0.2,),
    "dataloader_drop_last": (True,),
    "seed": (7,),
    "data_seed": (3,),
    "train_sampling_strategy": ("sequential", "group_by_length"),
    "logging_first_step": (True,),
    "logging_strategy": ("epoch",),
    "include_num_input_tokens_seen": ("all", "non_padding"),
    "average_tokens_across_devices": (False,),
    "remove_unused_columns": (False,),
    "neftune_noise_alpha": (5.0,),
    "adam_epsilon": (0.1,),
    "eval_on_start": (True,),
    "eval_delay": (2,),
}
EVALUATING: Menu = {
    "per_device_eval_batch_size": (1, 3),
    "eval_accumulation_steps": (1, 2),
    "eval_do_concat_batches": (False,),
    "include_for_metrics": (["inputs"], ["loss"]),
    "prediction_loss_only": (True,),
    "batch_eval_metrics": (True,),
    "eval_delay": (2, 1),
    "dataloader_drop_last": (True,),
}
SAVING: Menu = {
    "save_total_limit": (1, 2, 2, 3),
    "save_only_model": (True,),
    "load_best_model_at_end": (True,),
    "metric_for_best_model": ("scripted", "scripted", "mean", "loss", "eval_loss"),
    "greater_is_better": (True, False),
}
SCHEDULES: tuple[dict[str, Any], ...] = (
    {"lr_scheduler_type": "cosine_with_min_lr", "lr_scheduler_kwargs": {"min_lr_rate": 0.3}},
    {"lr_scheduler_type": "cosine_warmup_with_min_lr", "lr_scheduler_kwargs": {"min_lr": 0.02}},
    {"lr_scheduler_type": "polynomial", "lr_scheduler_kwargs": {"power": 2.0, "lr_end": 0.01}},
    {"lr_scheduler_type": "cosine_with_restarts", "lr_scheduler_kwargs": {"num_cycles": 2}},
    {
        "lr_scheduler_type": "reduce_lr_on_plateau",
        "lr_scheduler_kwargs": {"patience": 0, "threshold": 0.9},
        "eval_strategy": "steps",
        "metric_for_best_model": "loss",
    },
    {"lr_scheduler_type": "cosine", "warmup_steps": 0.3},
    {"lr_scheduler_type": "inverse_sqrt", "lr_scheduler_kwargs": {"timescale": 2}},
    {
        "lr_scheduler_type": "warmup_stable_decay",
        "lr_scheduler_kwargs": {"num_decay_steps": 3, "min_lr_ratio": 0.2},
    },
)
# What the caller hands to Trainer besides its arguments.
PARTS = ("a loss of its own", "a mean loss", "a stream", "frozen embeddings", "an optimiser")
EVALUATING_PARTS = ("shortened logits", "two sets")


class Run(Case, frozen=True, kw_only=True):
    """The rows of its prompt, less their padding, are the dataset."""

    takes_variations: ClassVar[bool] = False

    arguments: dict[str, Any] = field(default_factory=dict)
    parts: tuple[str, ...] = ()
    batch: int = 2
    accumulation: int = 1
    interrupted_at: int = 0

    @property
    def rows(self) -> list[list[int]]:
        return [[token for token in row if token] for row in self.prompt.tokens]

    def situations(self) -> dict[str, bool]:
        named = {f"argument:{name}": True for name in self.arguments}
        return super().situations() | named | {f"part:{p.split()[-1]}": True for p in self.parts}


def _run(d: Draw, rows: int, dropout: float = 0.0) -> Run:
    rates: dict[str, Any] = CERTAIN | {"attention_dropout": dropout}
    # Rounding can carry an input over a ReLU's kink, and later steps would spread that.
    model = tiny_model(d, rarity=12, activation="gelu", **rates)
    prompt = padded(d, plain_prompt(d, model, batch=rows, shortest=5, longest=7), "right")
    longer = tuple((1 + row[0] // 2, *row) for row in prompt.tokens)  # so each has a label
    mask = tuple((1, *row) for row in prompt.full_mask)
    return Run(model=model, prompt=replace(prompt, tokens=longer, mask=mask))


@strategy
def accumulations(d: Draw) -> Run:
    batch, accumulation = d.between(1, 2), d.between(2, 3)
    rows = batch * accumulation * d.between(1, 2) + d.pick((0, 0, 1, -1))
    run = replace(_run(d, rows), batch=batch, accumulation=accumulation)
    has_experts = FAMILIES[run.model.family].has("experts")
    parts = ("a loss of its own",) * (not has_experts and d.one_in(4))
    return replace(run, arguments=d.some(OPTIMISING, 4), parts=parts)


@strategy
def interruptions(d: Draw) -> Run:
    run = _run(d, d.between(3, 7), dropout=d.pick((0.3, 0.0)))
    arguments = d.some(OPTIMISING, 2) | d.some(
        {k: RARE[k] for k in ("data_seed", "dataloader_drop_last")}, 5
    )
    return replace(
        run,
        arguments=arguments,
        batch=d.between(1, 2),
        accumulation=d.between(1, 2),
        interrupted_at=d.between(1, 4),
    )


@strategy
def any_runs(d: Draw) -> Run:
    """Draw all arguments, and those of the check's own topic most often."""
    topic = d.fixed["topic"]
    arguments = d.some(ANY, 2) | d.some(RARE, 5 if topic == "stepping" else 12)
    parts = {part for part in PARTS if d.one_in(4 if topic == "stepping" else 10)}
    if topic == "stepping" and d.one_in(2):
        arguments |= d.in_turn(SCHEDULES)
    if topic == "evaluating":
        arguments |= {"eval_strategy": d.pick(("steps", "epoch"))} | d.some(EVALUATING, 3)
        parts |= {"metrics", *(part for part in EVALUATING_PARTS if d.one_in(3))}
    if topic in {"saving", "resuming"}:
        when = d.pick(("steps", "steps", "epoch"))
        arguments |= {
            "save_strategy": when,
            "eval_strategy": when,
            "eval_steps": 1,
            "save_steps": d.pick((1, 2)),
        }
        arguments |= d.some(SAVING, 2) | {"num_train_epochs": 3, "per_device_train_batch_size": 2}
        parts |= {
            "metrics",
            *["early stopping"] * ("metric_for_best_model" in arguments and d.one_in(2)),
        }
    if topic == "saving" and "metric_for_best_model" in arguments and d.one_in(4):
        arguments["save_strategy"] = "best"
    if topic == "resuming":
        arguments = {
            k: v for k, v in arguments.items() if k not in {"save_total_limit", "save_only_model"}
        }
        arguments |= {"restore_callback_states_from_checkpoint": not d.one_in(4)} | d.some(
            {"ignore_data_skip": (True,)}, 6
        )
    if "a stream" in parts:
        arguments.setdefault("max_steps", 5)
    run = replace(_run(d, d.between(4, 7)), arguments=arguments, parts=tuple(sorted(parts)))
    return replace(run, interrupted_at=d.between(1, 2) if topic == "resuming" else 0)
