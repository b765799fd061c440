"""Draft a blueprint: a tiny config, and sets of other options with which it still runs."""

import json
import tempfile
from functools import reduce
from itertools import chain
from random import Random
from typing import Any

import torch
import transformers
from transformers.models.auto import configuration_auto, modeling_auto

from tconform.models.blueprint import MIXES, Blueprint, Variant, Weights, merged
from tconform.support.errors import presentable
from tconform.testing.run import is_the_machines
from tconform.testing.tolerance import SENSITIVE
from tconform.worker.drafting.options import is_a_choice, listed_values, other_values
from tconform.worker.drafting.shrinking import tiny_config
from tconform.worker.portable import architectures, checkpoints, models

ATTEMPTS = 3
MOST_PARAMETERS = 5 * 10**6
IDS = torch.arange(1, 14)[None] * 3


def causal_lm_folders() -> dict[str, str]:
    """Map each causal-LM model type of this build to its folder within models/."""
    names = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    return {name: configuration_auto.model_type_to_module_name(name) for name in names}


def draft(model_type: str, seed: int, own_file: str | None = None) -> Blueprint:
    """Start from the architecture's defaults, or else from the user's own config."""
    problems = []
    for attempt in range(ATTEMPTS):
        try:
            with torch.no_grad():
                return _drafted(model_type, seed, own_file, attempt)
        except (Exception, SystemExit) as problem:  # noqa: BLE001 - reported, and never a pass
            problems.append(_reason(problem))
    return Blueprint(model_type=model_type, problem=problems[0])


def _reason(problem: BaseException) -> str:
    if is_the_machines(problem):  # which must not be kept as a fact about the architecture
        raise problem
    torch.set_default_dtype(torch.float32)
    return presentable(f"{type(problem).__name__}: {' '.join(str(problem).split())}")[:200]


def _drafted(model_type: str, seed: int, own_file: str | None, attempt: int) -> Blueprint:
    given: dict[str, Any] = json.loads(own_file or "{}") | {"model_type": model_type}
    whole = models.config_from_file(given)
    config = merged(given, tiny_config(whole, attempt, frozenset(given)))
    refuse_unless_tiny(config)
    variants = [Variant({}, _weights(_sensitive_model(config)))]
    if own_file:
        return Blueprint(model_type=model_type, config=config, variants=variants)
    tiny = models.config_from_file(config)
    changes = sorted(other_values(tiny), key=json.dumps)
    Random(f"{seed} {model_type}").shuffle(changes)
    # Each mix leaves out a third of the changes, so that any two of them meet in some mix.
    sets = [
        [c for n, c in enumerate(changes) if n % len(MIXES) != mix] for mix in range(len(MIXES))
    ]
    # And each number meets the default of each choice, and the other way round.
    numbers = [
        change for change in changes if not is_a_choice(change) and "rope_s" not in str(change)
    ]
    sets.append([*numbers, *listed_values(tiny, "odd_sizes")])
    sets.append([*filter(is_a_choice, changes), *listed_values(tiny, "switched_off")])
    raised: dict[str, str] = {}
    variants += [_variant(config, chosen, raised) or variants[0] for chosen in sets]
    untried = {
        name: raised[name]
        for change in chain(*sets)
        if (name := json.dumps(change)) in raised
        and all(merged(variant.options, change) != variant.options for variant in variants)
    }
    return Blueprint(model_type=model_type, config=config, variants=variants, untried=untried)


def _variant(
    config: dict[str, Any], changes: list[dict[str, Any]], raised: dict[str, str]
) -> Variant | None:
    """Apply as many of the changes as the architecture takes, finding the others by halving."""
    options: dict[str, Any] = {}
    doubtful = [change for change in changes if json.dumps(change) in raised]
    model, waiting = None, [[change for change in changes if change not in doubtful]]
    waiting += ([change] for change in doubtful)  # first, in case another one was to blame
    while waiting:
        more = reduce(merged, batch := waiting.pop(), options)
        try:
            model, options = _sensitive_model(merged(config, more)), more
        except Exception as problem:  # noqa: BLE001 - not every value of an option makes a model
            reason = _reason(problem)
            if half := len(batch) // 2:
                waiting += [batch[half:], batch[:half]]
            else:
                raised |= dict.fromkeys(map(json.dumps, batch), reason)
    try:
        return Variant(options, _weights(model)) if model else None
    except Exception as problem:  # noqa: BLE001 - it cannot be saved, which leaves the other variants
        raised |= dict.fromkeys(map(json.dumps, changes), _reason(problem))
        return None


def refuse_unless_tiny(config: dict[str, Any]) -> None:
    try:
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(models.config_from_file(config))
    except (NotImplementedError, RuntimeError):  # it reads a value while it is built
        return
    name, largest = max(model.named_parameters(), key=lambda named: named[1].numel())
    if model.num_parameters() > MOST_PARAMETERS:
        raise ValueError(f"it stays large, with {name} of shape {list(largest.shape)}")


def _sensitive_model(config: dict[str, Any]) -> Any:
    model = architectures.random_model(models.config_from_file(config), 0, "eager", torch.float32)
    if not architectures.sensitivity(model, IDS) >= 3 * SENSITIVE:
        raise ValueError("its logits are not finite, or hardly depend on an earlier token")
    return model


def _weights(model: Any) -> Weights:
    """Describe the checkpoint that this build saves, by the names that it has in the file."""
    fresh = type(model)(model.config)
    tensors = architectures.random_tensors(fresh)
    centres = {name: centre for name, (_, centre) in tensors.items()}
    learnt = {tensor.data_ptr() for tensor, _ in tensors.values()}
    fixed = {name for name, tensor in fresh.state_dict().items() if tensor.data_ptr() not in learnt}
    with tempfile.TemporaryDirectory() as folder:
        fresh.save_pretrained(folder, safe_serialization=True)
        saved = checkpoints.saved_weights(folder)
    return {
        name: (
            list(t.shape),
            centres.get(name, architectures.centre_of(t))
            if t.is_floating_point() and name not in fixed
            else None,
        )
        for name, t in saved.items()
    }
