"""Use the methods that every model has. Each function returns what a user would see, by name."""

import contextlib
import copy
import io
import pickle
import tempfile
from typing import Any

import torch
import transformers
from torch.utils._pytree import tree_map

from tconform.worker.portable.life import reloaded
from tconform.worker.portable.loading import origin_of
from tconform.worker.portable.models import as_in_checkpoints, loading_options
from tconform.worker.portable.outputs import joined, shapes_of


def is_tied(model: Any) -> bool:
    head = model.get_output_embeddings()
    return bool(head) and head.weight is model.get_input_embeddings().weight


def resizing(
    model: Any, ids: Any, frozen: bool = False, dtype: str = "float32", **sizes: Any
) -> Any:
    model.to(getattr(torch, dtype)).requires_grad_(not frozen)
    old, table = model.get_input_embeddings().weight.clone(), model.resize_token_embeddings(**sizes)
    head, kept = model.get_output_embeddings(), min(len(old), len(table.weight))
    parts = [part for part in (model.get_input_embeddings(), head) if part]
    new_rows = [part.weight[kept:].float() for part in parts if len(part.weight) > kept]
    means = [part.weight[:kept].float().mean(0) for part in parts]
    facts = {
        "sizes": [model.config.vocab_size, table.num_embeddings, getattr(head, "out_features", 0)],
        "parts": [[*p.weight.shape, p.weight.dtype, p.weight.requires_grad] for p in parts],
        "padding and tying": [table.padding_idx, is_tied(model), table is parts[0]],
        "old rows": joined([part.weight[:kept] for part in parts]),
        "new rows": [
            "the mean" if (rows - mean).abs().max() < 0.01 else origin_of(rows, {}, model.config)
            for rows, mean in zip(new_rows, means, strict=False)
        ],
    }
    labels = {"labels": ids % kept} if head else {}
    output = model.float()(ids % kept, **labels)
    return facts | {"output": output[bool(head)][..., :kept], "shapes": shapes_of(output[:1])}


def swapping_parts(
    model: Any, ids: Any, part: str = "input_embeddings", then_tie: bool = False
) -> Any:
    new = copy.deepcopy(getattr(model, f"get_{part}")())
    next(new.parameters()).mul_(0.5)
    getattr(model, f"set_{part}")(new)
    if then_tie:
        model.tie_weights()
    return {
        "it is in place": getattr(model, f"get_{part}")() is new,
        "tied": is_tied(model),
        "output": model(ids)[0],
    }


def describing(model: Any, _ids: Any, frozen: bool = False, dtype: str = "float32") -> Any:
    model.to(getattr(torch, dtype)).get_input_embeddings().requires_grad_(not frozen)
    counts = [model.num_parameters(trainable, bare) for trainable in (0, 1) for bare in (0, 1)]
    return {
        "parameters": counts,
        "memory": model.get_memory_footprint(return_buffers=False),
        "halved": [model.half().dtype, model.float().dtype],
        "type": [model.dtype, model.device.type, model.can_generate(), model.main_input_name],
        "body": type(model.base_model).__name__,
        "names": sorted(as_in_checkpoints(model.state_dict())),
        "text config": model.config.get_text_config() is model.config,
        "decoder": type(model.get_decoder()).__name__,
    }


def starting_anew(
    model: Any,
    _ids: Any,
    dtype: Any = "left out",
    stated_in: str = "call",
    again: bool = False,
    on: str = "cpu",
) -> Any:
    """Build a model that is to be trained from scratch."""
    config = type(model.config).from_dict(model.config.to_dict())
    options = (
        {} if dtype == "left out" else loading_options("default", dtype and getattr(torch, dtype))
    )
    if stated_in in {"text", "torch_dtype"} and options:
        options = (
            {"dtype": dtype} if stated_in == "text" else {stated_in: next(iter(options.values()))}
        )
    if stated_in == "config":
        config.update(options)
        options = {}
    with torch.device(on):
        new = type(model)._from_config(config, **options)
    if again:
        new.init_weights()
    weights = as_in_checkpoints(new.state_dict())
    return {
        "weights": {name: origin_of(weight, {}, config) for name, weight in weights.items()},
        "state": [
            new.dtype,
            torch.get_default_dtype(),
            new.training,
            is_tied(new),
            new.num_parameters(),
        ],
    }


def sharing_a_config(model: Any, ids: Any, first: Any = "eager", second: Any = "sdpa") -> Any:
    config = copy.deepcopy(model.config)
    pair = [type(model)._from_config(config, attn_implementation=name) for name in (first, second)]
    for one in pair:
        one.load_state_dict(model.state_dict())
    return {
        "attention": [one.config._attn_implementation for one in pair],
        "outputs": joined([one.to(ids.device).eval()(ids)[0] for one in pair]),
    }


def own_attention(model: Any, ids: Any, switched: bool = False, masked: bool = False) -> Any:
    """Register an attention function, and see what it is given."""
    seen, name = [], f"own_{int(masked)}"

    def attention(module: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any) -> Any:
        seen.append([mask is None, *(options.get(k) for k in ("scaling", "sliding_window", "own"))])
        return transformers.AttentionInterface()["sdpa"](module, query, key, value, mask, **options)

    transformers.AttentionInterface.register(name, attention)
    if masked:
        masks = transformers.AttentionMaskInterface
        masks.register(name, masks()["eager"])
    if switched:
        model.set_attn_implementation(name)
    else:
        state, config = model.state_dict(), copy.deepcopy(model.config)
        model = type(model)._from_config(config, attn_implementation=name).to(ids.device).eval()
        model.load_state_dict(state)
    return {"output": model(ids, own=7)[0], "it was given": seen}


def failing(model: Any, _ids: Any, in_loading: bool = False) -> Any:
    """What torch is left with when a model in half precision cannot be built."""
    config, options = copy.deepcopy(model.config), loading_options("eager", torch.float16)
    config.hidden_act = config.activation_function = "none such"
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(KeyError):
        if in_loading:
            model.save_pretrained(folder)
            type(model).from_pretrained(folder, config=config, **options)
        type(model)._from_config(config, **options)
    layer = torch.nn.Linear(8, 8)
    state = [
        layer.weight.dtype,
        layer.weight.device.type,
        bool(torch.nn.init.ones_(layer.bias).eq(1).all()),
    ]
    torch.set_default_dtype(torch.float32)
    return {"a new layer": state}


def own_loss(model: Any, ids: Any, by: str = "loss_function") -> Any:
    def loss(logits: Any = None, *_: Any, **options: Any) -> Any:
        return logits.mean() + options.get("own", 0)

    setattr(model, by, loss if by == "loss_function" else "ForMaskedLM")
    return {"loss": model(ids, labels=ids, own=7).loss}


def checkpointing(
    model: Any, ids: Any, reentrant: Any = None, frozen: bool = False, then_off: bool = False
) -> Any:
    model.get_input_embeddings().requires_grad_(not frozen)
    model.gradient_checkpointing_enable(*[{"use_reentrant": reentrant}] * (reentrant is not None))
    if then_off:
        model.gradient_checkpointing_disable()
    model.train()
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    with torch.enable_grad():
        output = model(ids, output_hidden_states=True)
        (output[0].square().mean() + output.hidden_states[1].mean()).backward()
    return {
        "on": model.is_gradient_checkpointing,
        "states": joined(output.hidden_states),
        "gradients": joined([weight.grad for weight in model.parameters()]),
    }


def serialising(model: Any, ids: Any, after: str = "", by: str = "deepcopy") -> Any:
    if after == "generate" and model.can_generate():
        model.generate(ids, max_new_tokens=2, pad_token_id=0, cache_implementation="static")
    model(ids, output_hidden_states=after == "hidden states")
    if by == "torch.save":
        torch.save(model, file := io.BytesIO())
        twin = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    else:
        twin = copy.deepcopy(model) if by == "deepcopy" else pickle.loads(pickle.dumps(model))
    outputs = [one(ids, output_hidden_states=True) for one in (twin, model, twin)]
    return {"tied": is_tied(twin), "states": joined([one.hidden_states for one in outputs])}


def handling_outputs(model: Any, ids: Any, with_labels: bool = False, by: str = "copy") -> Any:
    labels = {"labels": ids} if with_labels and model.can_generate() else {}
    output = model(ids, use_cache=False, output_hidden_states=True, **labels)
    ways = {
        "copy": lambda: type(output)(**output),
        "from a dict": lambda: type(output)(dict(output)),
        "pickle": lambda: pickle.loads(pickle.dumps(output)),
        "deepcopy": lambda: copy.deepcopy(output),
        "pytree": lambda: tree_map(torch.neg, output),
    }
    twin, first = ways[by](), next(iter(output))
    facts = {"fields": [*twin, type(twin).__name__], "values": joined(twin.to_tuple())}
    facts["types"] = [type(value).__name__ for value in vars(twin).values()]
    setattr(twin, first, ids)
    twin["hidden_states"], twin.attentions = (ids,), (ids,)
    return facts | {"after setting": [twin[0] is ids, len(twin.hidden_states), *twin]}


def extending(
    model: Any,
    ids: Any,
    biased: bool = False,
    extra: str = "",
    declared: str = "",
    registered: bool = False,
) -> Any:
    """Subclass the model as a user would, and resize, save and load that."""
    stock, width = type(model), model.config.hidden_size

    class OwnConfig(type(model.config)):  # type: ignore[misc]
        model_type = f"own_{model.config.model_type}"

    class Own(stock):  # type: ignore[misc, valid-type]
        config_class = OwnConfig if registered else stock.config_class

        def __init__(self, config: Any):
            super().__init__(config)
            self.probe, head = torch.nn.Linear(width, 8), self.get_output_embeddings()
            if biased and head:
                head.bias = torch.nn.Parameter(torch.ones(len(head.weight)))
            tensors = {
                "empty": torch.zeros(0),
                "view": self.probe.weight.data[1:],
                "integers": torch.arange(3),
            }
            if extra in tensors:
                self.register_buffer("extra", tensors[extra])
            elif extra:
                self.extra = (
                    self.probe.bias if extra == "shared" else torch.nn.Parameter(torch.ones(2))
                )
            self.post_init()

    if declared:
        setattr(Own, declared, ["probe.weight" if "save" in declared else "probe"])
    own = Own(
        Own.config_class.from_dict(
            model.config.to_diff_dict() | {"model_type": Own.config_class.model_type}
        )
    )
    own.load_state_dict(model.state_dict(), strict=False)
    own.probe.weight.fill_(0.3)
    own.resize_token_embeddings(model.config.vocab_size + 2)
    loader = Own
    if registered:
        transformers.AutoConfig.register(OwnConfig.model_type, OwnConfig, exist_ok=True)
        transformers.AutoModel.register(OwnConfig, Own, exist_ok=True)
        loader = transformers.AutoModel
    with tempfile.TemporaryDirectory() as folder:
        own.save_pretrained(folder)
        loaded = loader.from_pretrained(folder, **loading_options("eager", torch.float16))
    before, after = own.state_dict(), loaded.state_dict()
    return {
        "class": [type(loaded).__name__, loaded.can_generate(), is_tied(loaded)],
        "changed": [
            n for n in before if not torch.allclose(before[n].float(), after[n].float(), 0.01, 1e-4)
        ],
        "not in float16": [name for name, tensor in after.items() if tensor.dtype != torch.float16],
        "output": own.eval()(ids.cpu())[0][..., : model.config.vocab_size]
        if own.can_generate()
        else None,
    }


def narrowing(model: Any, ids: Any, dtype: str = "bfloat16", by: str = "to") -> Any:
    """The types that come out in another precision, in a padded pass and in decoding."""
    inputs = {"attention_mask": (torch.arange(ids.shape[1], device=ids.device) > 1).long()[None]}
    narrow, labels = getattr(torch, dtype), {"labels": ids} if model.can_generate() else {}
    model = model.to(narrow) if by == "to" else model
    with torch.autocast(ids.device.type, narrow, enabled=by == "autocast" and dtype != "float64"):
        outputs = [model(ids, **inputs, **labels, use_cache=False).to_tuple()]
        for cache in (None, "static") if labels else ():
            wanted = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}
            made = model.generate(
                ids, **inputs, **wanted, max_new_tokens=2, cache_implementation=cache
            )
            outputs.append((made.scores[1], made.logits[1]))
    return {"types": [[(x.dtype, bool(x.isfinite().all())) for x in parts] for parts in outputs]}


def changed_by(model: Any, step: str) -> Any:
    """Name the weights that are other ones after this step."""
    before = as_in_checkpoints(copy.deepcopy(model.state_dict()))
    if step == "saving":
        model = reloaded(model)
    else:
        getattr(model, step)()
    after = as_in_checkpoints(model.state_dict())
    return {
        "weights": [n for n, w in before.items() if not torch.equal(w, after[n].to(w))],
        "tied": is_tied(model),
    }
