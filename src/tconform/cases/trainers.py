"""A few steps of Trainer, on rows of unequal length."""

from typing import Any, ClassVar

from msgspec import field
from msgspec.structs import replace

from tconform.cases.calls import Menu
from tconform.cases.draw import Draw, strategy
from tconform.cases.models import tiny_model
from tconform.cases.prompts import Case, padded, plain_prompt
from tconform.models.families import FAMILIES

OPTIMISING: Menu = {
    "optim": ("adamw_torch", "adamw_torch", "adafactor"),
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
    "gradient_accumulation_steps": (2, 3),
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
    "neftune_noise_alpha": (1e-9,),  # too little to see, so that only the bookkeeping shows
    "eval_on_start": (True,),
    "eval_delay": (2,),
}
EVALUATING: Menu = {
    "per_device_eval_batch_size": (1, 3),
    "eval_accumulation_steps": (1, 2),
    "eval_do_concat_batches": (False,),
    "include_for_metrics": (["inputs"], ["loss"]),
    "prediction_loss_only": (True,),
}
SAVING: Menu = {
    "save_total_limit": (1, 2),
    "save_only_model": (True,),
    "load_best_model_at_end": (True,),
    "metric_for_best_model": ("mean", "loss", "eval_loss"),
    "greater_is_better": (True, False),
}
SCHEDULES: tuple[dict[str, Any], ...] = (
    {"lr_scheduler_type": "cosine_with_min_lr", "lr_scheduler_kwargs": {"min_lr_rate": 0.3}},
    {"lr_scheduler_type": "cosine_warmup_with_min_lr", "lr_scheduler_kwargs": {"min_lr": 0.02}},
    {"lr_scheduler_type": "polynomial", "lr_scheduler_kwargs": {"power": 2.0, "lr_end": 0.01}},
    {"lr_scheduler_type": "cosine_with_restarts", "lr_scheduler_kwargs": {"num_cycles": 2}},
    {"lr_scheduler_type": "inverse_sqrt", "lr_scheduler_kwargs": {"timescale": 2}},
    {
        "lr_scheduler_type": "warmup_stable_decay",
        "lr_scheduler_kwargs": {"num_decay_steps": 3, "min_lr_ratio": 0.2},
    },
)
# What the caller hands to Trainer besides its arguments.
PARTS = ("a loss of its own", "metrics", "early stopping", "a stream", "frozen embeddings")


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
    rates = dict.fromkeys(["residual_dropout", "layer_dropout", "router_jitter"], 0.0)
    # Rounding can carry an input over a ReLU's kink, and later steps would spread that.
    model = tiny_model(d, rarity=12, activation="gelu", attention_dropout=dropout, **rates)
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
    arguments = d.some(ANY, 2) | d.some(RARE, 6) | d.some(EVALUATING, 4)
    if d.one_in(3):
        arguments |= d.pick(SCHEDULES)
    parts = {part for part in PARTS if d.one_in(4)}
    if "save_strategy" in arguments:
        arguments |= d.some(SAVING, 2) | {"eval_strategy": arguments["save_strategy"]}
        parts |= {"metrics"} if arguments.get("metric_for_best_model") == "mean" else set()
    if "metric_for_best_model" not in arguments:
        parts.discard("early stopping")
    if "a stream" in parts:
        arguments.setdefault("max_steps", 5)
    return replace(_run(d, d.between(4, 7)), arguments=arguments, parts=tuple(sorted(parts)))
