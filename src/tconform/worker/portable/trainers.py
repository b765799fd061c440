"""Train with Trainer, and say what came of it."""

import json
import multiprocessing
import os
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from tconform.worker.portable.outputs import joined, shapes_of


def collate(examples: list[dict[str, Any]]) -> dict[str, Any]:
    rows = [torch.as_tensor(example["input_ids"]) for example in examples]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    labels = ids.masked_fill(ids == 0, -100)
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": labels}


def own_loss(output: Any, labels: Any, num_items_in_batch: Any = None) -> Any:
    logits, targets = output.logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten()
    total = torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
    return 2 * total / (num_items_in_batch or (targets >= 0).sum())


def own_metrics(prediction: Any) -> dict[str, float]:
    given = [getattr(prediction, n, None) for n in ("predictions", "label_ids", "inputs", "losses")]
    batches = [part if isinstance(part, list) else [part] for part in given if part is not None]
    means = [float(sum(batch.mean() for batch in part)) for part in batches]
    return {"mean": means[0], "rest": sum(means[1:])}


def new_trainer(model: Any, folder: str, rows: Any, parts: Any = (), **arguments: Any) -> Any:
    """A quiet Trainer with plain gradient descent, unless the arguments say otherwise."""

    class Stream(torch.utils.data.IterableDataset[Any]):
        def __iter__(self) -> Any:
            return iter(examples)

    def metrics(prediction: Any, compute_result: bool = True) -> dict[str, float]:
        """Add one that goes up and down, and is at times exactly 0 or the same as before."""
        return own_metrics(prediction) | {
            "scripted": (0.5, 0.0, 0.25, 0.0, -0.5)[trainer.state.global_step % 5]
        }

    examples = [{"input_ids": row, "unused": 1} for row in rows]
    plain = {"optim": "sgd", "learning_rate": 0.05, "max_grad_norm": 0.0, "adam_epsilon": 0.01}
    plain |= {"lr_scheduler_type": "constant", "num_train_epochs": 2, "save_strategy": "no"}
    plain |= {
        "logging_steps": 1,
        "eval_steps": 2,
        "save_steps": 2,
        "per_device_train_batch_size": 2,
    }
    plain |= {"report_to": [], "disable_tqdm": True, "use_cpu": model.device.type == "cpu"}
    model.config.keys_to_ignore_at_inference = ["past_key_values", "cache"]
    if "frozen embeddings" in parts:
        model.get_input_embeddings().requires_grad_(False)
    if "a mean loss" in parts:  # as in a model that knows nothing of num_items_in_batch
        model.accepts_loss_kwargs = model.base_model.accepts_loss_kwargs = False
    optimiser = torch.optim.SGD(model.parameters(), 0.03, 0.9) if "an optimiser" in parts else None
    trainer = transformers.Trainer(
        model=model,
        args=transformers.TrainingArguments(folder, **plain | arguments),
        train_dataset=Stream() if "a stream" in parts else examples,
        eval_dataset={"a": examples[:4], "b": examples[2:]}
        if "two sets" in parts
        else examples[:5],
        optimizers=(optimiser, None),
        preprocess_logits_for_metrics=(lambda logits, _: logits[..., :3])
        if "shortened logits" in parts
        else None,
        data_collator=collate,
        compute_metrics=metrics if "metrics" in parts else None,
        callbacks=[transformers.EarlyStoppingCallback(3, 0.2)] * ("early stopping" in parts),
        **{"compute_loss_func": own_loss} if "a loss of its own" in parts else {},
    )
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def trained(trainer: Any, ids: Any, **how: Any) -> dict[str, Any]:
    with torch.enable_grad():
        output = trainer.train(**how)
    logs, model = trainer.state.log_history, trainer.model.eval()
    return {
        "logits": model(ids).logits,
        "steps": output.global_step,
        "mean loss": torch.tensor(output.training_loss),
        "losses": torch.tensor([log["loss"] for log in logs if "loss" in log]),
        "learning rates": torch.tensor([log["learning_rate"] for log in logs if "loss" in log]),
    }


def everything_about(trainer: Any, ids: Any, **how: Any) -> dict[str, Any]:
    """Train and predict, and return all that does not depend on the clock."""

    class Listener(transformers.TrainerCallback):  # type: ignore[misc]
        def __getattribute__(self, name: str) -> Any:
            if name not in {
                "on_epoch_begin",
                "on_step_end",
                "on_substep_end",
                "on_evaluate",
                "on_save",
                "on_log",
                "on_epoch_end",
            }:
                return super().__getattribute__(name)
            return lambda _, state, *__, **___: events.append(f"{name} {state.global_step}")

    events: list[str] = []
    trainer.add_callback(Listener())
    results, state = trained(trainer, ids, **how), trainer.state
    del results["losses"]  # which some releases round
    kept = {"epoch", "step", "grad_norm", "learning_rate", "num_input_tokens_seen", "eval_loss"}
    kept |= {"eval_mean", "eval_rest", "eval_a_loss", "eval_b_mean"}
    logged = {
        k: [float(log[k]) for log in state.log_history if log.get(k) is not None] for k in kept
    }
    logged["loss"] = [log["loss"] / 4 for log in state.log_history if "loss" in log]
    prediction = trainer.predict([{"input_ids": [1, 2, 3, 4][:n]} for n in (2, 4, 3, 4, 2)])
    arrays = [
        part if isinstance(part, list) else [part] for part in prediction[:2] if part is not None
    ]
    tensors = [[torch.as_tensor(array) for array in part] for part in arrays]
    return results | {
        **{f"logged {name}": torch.tensor(logged[name]) for name in sorted(logged)},
        "events": events,
        "checkpoints": sorted(p.name for p in Path(trainer.args.output_dir).glob("checkpoint-*")),
        "best checkpoint": Path(state.best_model_checkpoint or "").name,
        "best value": float(state.best_metric or 0),
        "last checkpoint": sorted(p.name for p in checkpoint_of(trainer, -1).glob("*")),
        "operations": state.total_flos / 1e5,
        "shapes of the predictions": shapes_of(tensors),
        "predictions": joined([t.clamp(min=-3) for part in tensors for t in part]),
        "their loss": prediction.metrics.get("test_loss"),
        "hooks left": sum(
            len(module._forward_hooks) for module in [trainer.model.get_input_embeddings()]
        ),
    }


def checkpoint_of(trainer: Any, place: int) -> Path:
    """One of the checkpoints that are left, or the nearest that there is."""
    folders = Path(trainer.args.output_dir).glob("checkpoint-*")
    ordered = sorted(folders, key=lambda folder: int(folder.name.split("-")[1]))
    return ordered[min(place, len(ordered) - 1)] if ordered else Path(trainer.args.output_dir)


def in_two_processes(model: Any, rows: Any, ids: Any, **arguments: Any) -> Any:
    """The logits after training in two processes on the CPU."""

    def train(rank: int) -> None:
        os.environ.update(
            RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2"
        )
        store = f"file://{folder}/store"
        torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
        trainer = new_trainer(model, folder, rows, ddp_backend="gloo", **arguments)
        Path(folder, f"{rank}.json").write_text(
            json.dumps(trained(trainer, ids)["logits"].tolist())
        )

    with tempfile.TemporaryDirectory() as folder:
        context = multiprocessing.get_context("fork")
        processes = [context.Process(target=train, args=[rank]) for rank in (0, 1)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        return torch.tensor([json.loads(Path(folder, f"{n}.json").read_text()) for n in (0, 1)])
