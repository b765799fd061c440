"""What a user of today's transformers would write in place of each of the commonest helpers.

A form takes the source of the helper's arguments, and gives that of an expression. Lines before it
are statements, and so are lines after it, in which IT stands for its value.
"""

import ast
from collections.abc import Callable, Iterator
from functools import partial

from tconform.explain.reducing.edits import Version
from tconform.support.syntax import parse

Form = Callable[..., str]
RESULT = "IT = "
IMPORTS = (
    "import copy\nimport json\nimport tempfile\nfrom pathlib import Path\nimport transformers\n"
)
WEIGHTS = """
torch.manual_seed({seed})
for _, weight in sorted(IT.named_parameters()):
    weight.data.normal_(0, {spread})"""
SAME_WEIGHTS = """
for name, weight in IT.named_parameters():
    weight.data.copy_({made})"""


def _call(function: str, *args: str, **kwargs: str | None) -> str:
    named = (f"{key}={value}" for key, value in kwargs.items() if value not in {None, "None"})
    return f"{function}({', '.join([*args, *named])})"


def _loading(attention: str, dtype: str) -> dict[str, str | None]:
    return {
        "attn_implementation": None if attention == "'default'" else attention,
        "torch_dtype": None if dtype == "torch.float32" else dtype,
    }


def _new_config(*args: str, **options: str) -> str:
    stated = (f"{key}={value}" for key, value in options.items())
    return _call("transformers.AutoConfig.for_model", *args, *stated)


def _config(entries: str) -> str:
    match parse(entries).body[0]:
        case ast.Expr(ast.Dict(keys, values)):
            pairs = zip(filter(None, keys), values, strict=True)
            return _new_config(**{ast.literal_eval(key): ast.unparse(one) for key, one in pairs})
    return f"transformers.AutoConfig.for_model(**{entries})"


def _model(
    spread: float,
    config: str,
    seed: str,
    attention: str,
    dtype: str,
    *,
    gains: str = "",
    device: str = "",
    auto_class: str = "'AutoModelForCausalLM'",
) -> str:
    make = f"transformers.{ast.literal_eval(auto_class)}.from_config"
    made = _call(make, config, **_loading(attention, dtype)) + f".to({device})" * bool(device)
    return f"{RESULT}{made}.eval()" + WEIGHTS.format(seed=seed, spread=spread) * bool(spread)


def _checkpoint(
    spread: float, folder: str, config: str, _shapes: str, seed: str, *_: str, **__: str
) -> str:
    made = _model(spread, "transformers.AutoConfig.for_model(**options)", seed, "'default'", "None")
    saved = f"saved.save_pretrained({folder})\n"
    saved += f"Path({folder}, 'config.json').write_text(json.dumps(options))"
    return f"options = {config}\n{made.replace('IT', 'saved')}\n{saved}"


def _models(spread: float) -> dict[str, Form]:
    model = partial(_model, spread)
    return {
        "build_model": model,
        "random_model": model,
        "build_any": lambda auto_class, *args, **kwargs: model(
            *args, **kwargs, auto_class=auto_class
        ),
        "loaded_model": lambda config, _, *args, **kwargs: (
            f"config = {_config(config)}\n{model('config', *args, **kwargs)}"
        ),
        "write_checkpoint": partial(_checkpoint, spread),
    }


def _feed(
    model: str, cache: str, _start: str = "", start: str = "", keyword: str = "", **inputs: str
) -> str:
    return _call(model, **inputs, past_key_values=cache)


def _generate(model: str, seed: str = "", cache: str | None = None, **options: str) -> str:
    call = _call(f"{model}.generate", **options, past_key_values=cache)
    return f"torch.manual_seed({seed})\n" * bool(seed) + RESULT + call


def _load(folder: str, attention: str, dtype: str, device: str = "", **overrides: str) -> str:
    options = _loading(attention, dtype) | overrides
    loaded = _call("transformers.AutoModelForCausalLM.from_pretrained", folder, **options)
    return loaded + f".to({device})" * bool(device)


def _static_cache(model: str, batch: str, capacity: str, sliding: str = "") -> str:
    sizes = {"max_batch_size": batch, "max_cache_len": capacity}
    return _call("transformers.StaticCache", config=f"{model}.config", **sizes)


CALLS: dict[str, Form] = {
    "new_config": _new_config,
    "config_from_file": _config,
    "load_model": _load,
    "new_folder": lambda: "tempfile.TemporaryDirectory()",
    "feed": _feed,
    "step": _feed,
    "outputs_of": lambda model, real=None, **inputs: _call(model, **inputs),
    "plain_logits": lambda model, ids, _: f"{model}({ids}, use_cache=False).logits",
    "generate": _generate,
    "generation_config": partial(_call, "transformers.GenerationConfig"),
    "configure": lambda model, **settings: _call(f"{model}.generation_config.update", **settings),
    "dynamic_cache": lambda config=None: _call("transformers.DynamicCache", config=config),
    "static_cache": _static_cache,
    "sink_cache": lambda capacity, sinks: f"transformers.SinkCache({capacity}, {sinks})",
    "cached_length": lambda cache: f"{cache}.get_seq_length()",
    "as_tuples": lambda cache: f"{cache}.to_legacy_cache()",
    "copied": lambda value: f"copy.deepcopy({value})",
    "nth": lambda steps, index: f"{steps}[{index}]",
    "last_state": lambda steps, index: f"{steps}[{index}][-1][:, -1]",
    "all_finite": lambda tensor: f"bool({tensor}.isfinite().all())",
}


def of_models(script: str) -> Iterator[str]:
    """Yield the script with plainly made models: with transformers' own weights, then larger."""
    for spread in (0.5, 1.0, 0.2) if "\nexpected = " in script else (0, 0.5):
        plain = _rewritten(script, _models(spread))
        yield from dict.fromkeys([plain.replace("folded(actual)", "actual.flatten()[-8:]"), plain])


def with_the_same_weights(script: str) -> str:
    def model(config: str, seed: str, gains: str | None = None, **placement: str) -> str:
        made = _call("seeded_weight", "name", "weight.shape", seed, gains=gains)
        return _model(0, config, seed, **placement) + SAME_WEIGHTS.format(made=made)

    return _rewritten(script, {"build_model": model})


def of_calls(script: str) -> Iterator[Version]:
    used = {name: form for name, form in CALLS.items() if f"def {name}(" in script}
    if len(used) > 1:
        yield "all", partial(_rewritten, script, used)
    for name, form in used.items():
        yield name, partial(_rewritten, script, {name: form})


def _rewritten(script: str, forms: dict[str, Form]) -> str:
    statements = (_plainly(statement, forms) for statement in parse(script).body)
    return IMPORTS + "\n".join(statements)


def _plainly(statement: ast.stmt, forms: dict[str, Form]) -> str:
    match statement:
        case ast.Assign(value=ast.Call(ast.Name(name)) as call) | ast.Expr(
            ast.Call(ast.Name(name)) as call
        ) if name in forms:
            named = {str(keyword.arg): ast.unparse(keyword.value) for keyword in call.keywords}
            text = forms[name](*map(ast.unparse, call.args), **named)
            if not isinstance(statement, ast.Assign):
                return text.partition(RESULT)[0] + text.partition(RESULT)[2].partition("\n")[0]
            target = ast.unparse(statement.targets[0])
            whole = text if RESULT in text else RESULT + text
            return whole.replace(RESULT, f"{target} = ").replace("IT.named", f"{target}.named")
    return ast.unparse(statement)
