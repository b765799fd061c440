"""Cases for `generate`."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec.structs import replace

from tconform.cases import architectures
from tconform.cases.caches import CacheKind
from tconform.cases.draw import DoesNotApply, Draw, or_for_others, strategy
from tconform.cases.models import tiny_model, with_scaling
from tconform.cases.prompts import PAD, Case, Prompt, padded, plain_prompt, tokens
from tconform.models.blueprint import VOCAB
from tconform.models.description import Description
from tconform.models.families import FAMILIES
from tconform.models.rules import Rules

MODES = ("greedy", "sample", "beam", "assisted", "lookup", "contrastive", "chunked")
# Without attention and positions, a model's next token depends on its last one alone.
MEMORYLESS = (("o_proj", 0.0), ("out_proj", 0.0), ("embed_positions", 0.0))
# For each setting: the value that changes nothing, and one for it to overrule.
CONFLICTS: dict[str, tuple[Any, Any]] = {
    "do_sample": (False, True),
    "temperature": (1.0, 0.3),
    "top_k": (50, 2),
    "top_p": (1.0, 0.4),
    "repetition_penalty": (1.0, 2.5),
    "no_repeat_ngram_size": (0, 1),
    "renormalize_logits": (False, True),
    "num_beams": (1, 2),
    "length_penalty": (1.0, 3.0),
    "max_new_tokens": (None, 12),
    "min_new_tokens": (0, 1),
    "use_cache": (True, False),
}
# JSON cannot hold a bias by phrase, and the number of sequences must fit the source's own beams.
INHERITABLE = [
    n for n in Rules.__struct_fields__ if n not in {"sequence_bias", "num_return_sequences"}
]


class Generation(Case, frozen=True, kw_only=True):
    rules: Rules
    seed: int = 0
    ids_beside_embeds: bool = False

    cache: CacheKind | Literal["none"] = "default"
    own_cache: bool = False  # passed as an object, not named
    warm: int = 0  # tokens of the prompt that the cache already holds

    draft: Any = None  # a model, of the same kind as the case's
    draft_tokens: int = 0
    draft_schedule: str = "constant"
    draft_confidence: float = 0.0  # below which it stops guessing
    lookup_tokens: int = 0
    chunk_size: int = 0

    # The same settings can be said in several ways.
    route: Literal["keywords", "config", "model"] = "keywords"
    beneath: Literal["model", "saved", "config"] | None = None  # a source that the route beats
    overruled: tuple[str, ...] = ()  # settings to which that source gives other values
    inherited: tuple[str, ...] = ()  # and those that only it gives
    total_lengths: bool = False  # max_length and min_length in place of counts of new tokens
    implied_pad: bool = False  # no pad token is named, so it is the first stop token
    returns: Literal["scores", "tokens", "states"] = "scores"
    earlier: Prompt | None = None  # generated from first, with the same model and settings
    continued: bool = False  # a second call goes on from the returned tokens and cache

    @property
    def gives_ids(self) -> bool:
        return not self.prompt.embeds or self.ids_beside_embeds

    @property
    def echoed(self) -> int:
        """Count the tokens of the prompt that the returned sequences start with."""
        return self.prompt.length if self.gives_ids else 0

    @property
    def copies(self) -> int:
        """Count the rows that the model runs for each row of the prompt."""
        return max(self.rules.num_beams, self.rules.num_return_sequences)

    @property
    def leaves_room_to_guess(self) -> bool:
        """Tell whether there are enough new tokens, and no rule that could cut a guess short."""
        rules = self.rules
        plain = Rules(max_new_tokens=rules.max_new_tokens, pad_token_id=rules.pad_token_id)
        return rules.max_new_tokens > 2 and rules == plain

    @property
    def reach(self) -> int:
        return self.prompt.length + self.rules.max_new_tokens

    def situations(self) -> dict[str, bool]:
        phrases = [*self.rules.bad_words_ids, *dict(self.rules.sequence_bias)]
        draft_window = self.draft and self.draft.active_window
        return super().situations() | {
            "draft-past-window": bool(draft_window and self.reach >= draft_window),
            "phrase-spans-prompt": any(len(phrase) > max(1, self.echoed) for phrase in phrases),
            "ends-in-stop": any(row[-1] in self.rules.eos_token_id for row in self.prompt.tokens),
            "several-stops": len(self.rules.eos_token_id) > 1,
            "one-token-call": any(p and p.length == 1 for p in (self.prompt, self.earlier)),
            "pad-zero": self.rules.pad_token_id == 0,
        }


def _plain_generation(d: Draw) -> Generation:
    """Leave out the processors, which are shared code that the reference's families check."""
    mode, model = d.fixed["mode"], architectures.blueprint_model(d)
    speculates = mode in {"assisted", "lookup"}
    sides = [None] if speculates else [None, "left"]
    prompt = architectures.prompt_for(d, model, sides, 1 if speculates else None, shortest=3)
    prompt = replace(prompt, mask=prompt.full_mask, positions=None)
    rules = Rules(
        max_new_tokens=d.between(3, 5),
        pad_token_id=model.vocab - 1,
        eos_token_id=(model.vocab - 2,),
        suppress_tokens=(PAD, *range(model.vocab, VOCAB)),
        do_sample=mode == "sample",
        top_k=0 if mode == "sample" else None,
        num_beams=2 if mode == "beam" else 1,
    )
    case = Generation(model=model, prompt=prompt, rules=rules)
    match mode:
        case "assisted":  # by a draft that is always right, or seldom
            return replace(
                case, draft=replace(model, seed=model.seed + d.between(0, 1)), draft_tokens=2
            )
        case "lookup":
            return replace(case, prompt=prompt.extended([prompt.tokens[0][:2]]), lookup_tokens=2)
        case "static":
            return replace(case, cache="static")
        case "chunked":
            return replace(case, chunk_size=d.between(2, prompt.length - 1))
    return replace(case, cache="none" if d.one_in(6) else "default")


@strategy
@or_for_others(_plain_generation)
def generations(d: Draw) -> Generation:
    return _generation(d)


@strategy
def conflicting_settings(d: Draw) -> Generation:
    case = _generation(d)
    beneath: Any = d.pick(("model", "saved", "config"))
    route: Any = "keywords" if beneath == "config" else d.pick(("keywords", "config"))
    # A passed config cannot say that it leaves a setting to the model.
    leaves_some = route == "keywords" and d.one_in(2)
    return replace(
        case,
        route=route,
        total_lengths=False,
        beneath=beneath,
        overruled=tuple(name for name in CONFLICTS if d.one_in(3)),
        inherited=tuple(name for name in INHERITABLE if leaves_some and d.one_in(2)),
    )


def _generation(d: Draw) -> Generation:
    mode = d.fixed["mode"]
    speculates = mode in {"assisted", "lookup"}
    # Few tokens, so that stops are hit, n-grams repeat and guesses come true.
    model = tiny_model(
        d, vocab=d.pick((11, 14) if mode in {"beam", "sample"} else (7, 11)), rarity=10
    )
    if mode == "lookup" and d.one_in(2):
        model = replace(model, gains=(("o_proj", 0.1), ("out_proj", 0.1), ("embed_positions", 0.1)))
    shortest = 3 if mode in {"lookup", "chunked"} else 1
    prompt = plain_prompt(
        d, model, batch=1 if speculates else d.pick((1, 2, 2)), shortest=shortest, longest=8
    )
    if d.one_in(5 if speculates else 2):
        prompt = padded(d, prompt, "left")
    if mode == "lookup":  # ends as it began, so that there is something to look up
        prompt = prompt.extended(
            [prompt.tokens[0][-3:-1] if prompt.full_mask[0][-3] else prompt.tokens[0][-1:]]
        )
    embeds = (not speculates or "values" in d.fixed) and d.one_in(5)
    prompt = replace(prompt, embeds=embeds)
    case = Generation(
        model=model,
        prompt=prompt,
        rules=_rules(d, mode, model, prompt),
        ids_beside_embeds=embeds and d.one_in(2),
        route=d.pick(("keywords", "keywords", "config", "model")),
        total_lengths=d.one_in(5),
        **_mode_fields(d, mode, model, prompt),
    )
    if (stops := case.rules.eos_token_id) and prompt.mask and d.one_in(5):
        case = replace(case, implied_pad=True, rules=replace(case.rules, pad_token_id=stops[0]))
    if d.one_in(4):
        with_states = mode not in {"contrastive", "chunked"} and d.one_in(2)
        case = replace(case, returns="states" if with_states else "tokens")
    return _with_history(d, _with_cache(d, mode, case))


def _mode_fields(d: Draw, mode: str, model: Description, prompt: Prompt) -> dict[str, Any]:
    match mode:
        case "sample":
            return {"seed": d.between(0, 99)}
        case "chunked":
            return {"chunk_size": d.between(1, prompt.length)}
        case "lookup":
            return {"lookup_tokens": d.between(1, 4)}
        case "assisted":
            # A draft that is always, often or seldom right.
            likeness: dict[str, Any] = d.pick(
                ({"gains": (("v_proj", 0.5),)}, {}, {"seed": model.seed + 1})
            )
            return {
                "draft": replace(model, **likeness),
                "draft_tokens": d.between(1, 4),
                "draft_confidence": d.pick((0.0, 0.0, 0.3)),
                "draft_schedule": d.pick(("constant", "heuristic")),
            }
        case _:
            return {}


def _with_cache(d: Draw, mode: str, case: Generation) -> Generation:
    kinds = ["default", "default", "dynamic"]
    rolls_back = mode in {"assisted", "lookup"}
    if mode != "contrastive" and not (rolls_back and case.model.active_window):
        kinds += ["static"]
    if mode in {"greedy", "sample", "beam"}:
        kinds += ["none"] + ["sliding"] * 2 * bool(case.model.active_window)
    cache: Any = d.pick(kinds)
    if cache == "none":
        return replace(
            case, cache=cache, prompt=replace(case.prompt, embeds=False), ids_beside_embeds=False
        )
    first_real = max(mask.index(1) for mask in case.prompt.full_mask)
    can_warm = mode != "contrastive" and first_real + 1 < case.prompt.length
    warm = d.between(first_real + 1, case.prompt.length - 1) if can_warm and d.one_in(3) else 0
    own = cache == "dynamic" or bool(warm) or (cache != "default" and d.one_in(4))
    return replace(case, cache=cache, own_cache=own, warm=warm)


def _with_history(d: Draw, case: Generation) -> Generation:
    if (
        not case.own_cache
        and not case.total_lengths
        and d.one_in(3 if case.cache == "static" else 6)
    ):
        length = max(1, case.prompt.length + d.pick((2, 0, -2)))
        return replace(
            case, earlier=Prompt(tokens=tokens(d, case.model, case.prompt.batch, length))
        )
    can_continue = case.copies == 1 and case.gives_ids and case.cache in {"default", "dynamic"}
    can_continue &= case.returns != "tokens"
    return replace(case, continued=can_continue and not case.rules.penalty_alpha and d.one_in(4))


def _rules(d: Draw, mode: str, model: Description, prompt: Prompt) -> Rules:
    window = model.active_window
    crossing = window and window - prompt.length + 1  # this many new tokens go past the window
    if mode in {"assisted", "lookup"} and d.one_in(2):  # room for several rounds of guesses
        new_tokens = d.between(6, 10)
    else:
        most = 5 if mode in {"beam", "contrastive", "chunked"} else 7
        new_tokens = d.near(crossing if crossing and crossing > 0 else None, 1, most) + d.one_in(2)
    rules: dict[str, Any] = {
        "max_new_tokens": new_tokens,
        "pad_token_id": d.pick((PAD, model.vocab - 1)) if prompt.mask else PAD,
        "eos_token_id": tuple(
            sorted({d.between(1, model.vocab - 2) for _ in range(d.pick((0, 1, 1, 2, 2)))})
        ),
    }
    if mode in {"greedy", "sample"} or d.one_in(2):
        rules |= _processors(
            d, rules, prompt, model.vocab, rarity=5 if mode in {"greedy", "sample"} else 7
        )
    if mode in {"greedy", "sample"} and d.one_in(8):
        rules["stop_after"] = d.between(1, new_tokens)
    # Likelier stops, so that beams finish early and stops turn up among a draft's guesses.
    if mode in {"beam", "assisted", "lookup"} and rules["eos_token_id"] and d.one_in(2):
        rules["sequence_bias"] = (((rules["eos_token_id"][-1],), 1.0 if mode == "beam" else 2.0),)
    match mode:
        case "sample":
            rules |= {
                "do_sample": True,
                "num_return_sequences": 2 if d.one_in(4) else 1,
                "temperature": d.sometimes(2, 0.7, 1.6),
                "top_k": d.sometimes(3, 3, 5, 1, 0),
                "top_p": d.sometimes(3, 0.8, 0.5, 0.1),
                "min_p": d.sometimes(5, 0.2, 0.5),
                "typical_p": d.sometimes(5, 0.7, 0.3),
                "epsilon_cutoff": d.sometimes(6, 0.06, 0.4),
                "eta_cutoff": d.sometimes(6, 0.08, 0.3),
            }
        case "beam":
            rules |= {
                "num_beams": (beams := d.between(2, 3)),
                "num_return_sequences": d.between(1, beams),
                "length_penalty": d.pick((1.0, 2.0, 0.0, -1.0, 0.6)),
                "early_stopping": d.pick((False, True, "never")),
                "forced_eos_token_id": None,
            }
        case "contrastive":
            rules |= {"penalty_alpha": d.pick((0.6, 0.3, 0.9)), "top_k": d.between(2, 3)}
    return Rules(**rules)


def _processors(
    d: Draw, rules: dict[str, Any], prompt: Prompt, vocab: int, rarity: int
) -> dict[str, Any]:
    def token() -> int:
        return d.between(1, vocab - 2)

    def phrase() -> tuple[int, ...]:
        """Draw one token, or a longer phrase that the prompt has begun."""
        return (
            *[t for t in prompt.tokens[0][prompt.length - d.between(0, 2) :] if t != PAD],
            token(),
        )

    stops = rules["eos_token_id"]
    drawn: dict[str, Callable[[], Any]] = {
        "repetition_penalty": lambda: d.pick((1.7, 0.6)),
        "no_repeat_ngram_size": lambda: d.pick(
            (2, 3, 2, 1) if d.fixed["mode"] == "greedy" else (2, 3)
        ),
        "sequence_bias": lambda: tuple({phrase(): 1.5, phrase(): -2.0}.items()),
        "bad_words_ids": lambda: tuple(
            {words for words in (phrase(), phrase()) if words[-1] not in stops}
        ),
        "suppress_tokens": lambda: tuple({token(), token()} - set(stops)),
        "begin_suppress_tokens": lambda: tuple({token()} - set(stops)),
        "renormalize_logits": lambda: True,
        "encoder_repetition_penalty": lambda: None if prompt.embeds else 1.5,  # it needs ids
        "encoder_no_repeat_ngram_size": lambda: None if prompt.embeds else 2,
        "forbidden": lambda: tuple(PAD + row % 2 * (vocab - 1) for row in range(prompt.batch)),
    }
    if prompt.length == 1 and not prompt.embeds and d.one_in(2):
        return {"forced_bos_token_id": token()}
    if stops:
        drawn |= {
            "min_new_tokens": lambda: d.between(1, rules["max_new_tokens"]),
            "forced_eos_token_id": lambda: stops[0],
            "exponential_decay_length_penalty": lambda: (d.between(0, 2), 1.5),
        }
    return {name: value() for name, value in drawn.items() if d.one_in(rarity)}


@strategy
def switching_generations(d: Draw) -> Generation:
    """Draw a prompt within the trained length, and enough new tokens to go past it."""
    if not FAMILIES[d.fixed["family"]].recomputes_at_the_switch:
        raise DoesNotApply
    model = with_scaling(d, tiny_model(d, scaled=False, layers=2), "longrope")
    room = d.between(0, 2)
    prompt = Prompt(tokens=tokens(d, model, d.between(1, 2), model.trained_length - room))
    return Generation(
        model=model, prompt=prompt, rules=Rules(max_new_tokens=room + 3, pad_token_id=PAD)
    )


@strategy
def sampled_chains(d: Draw) -> Generation:
    model = tiny_model(d, window="none", scaled=False, rarity=50, tied=False, layers=1, vocab=4)
    rows, copies = d.pick(((128, 1), (1, 128)))
    rules = Rules(max_new_tokens=8, pad_token_id=PAD, do_sample=True, num_return_sequences=copies)
    return Generation(
        model=with_opinions(model, 1.0),
        prompt=Prompt(tokens=((1,),) * rows),
        rules=replace(rules, temperature=d.sometimes(3, 0.6)),
        seed=d.between(0, 99),
        returns="tokens",
    )


@strategy
def assisted_chains(d: Draw) -> Generation:
    """Draw a nearly even target and a draft with firm opinions, between which a bias shows soon."""
    sizes: dict[str, Any] = {"layers": 1, "vocab": d.between(2, 3), "max_positions": 256}
    model = tiny_model(d, window="none", scaled=False, rarity=50, tied=False, **sizes)
    temperature = d.sometimes(3, 0.6)
    return Generation(
        model=with_opinions(model, 0.2),
        prompt=Prompt(tokens=((1,),)),
        rules=Rules(max_new_tokens=180, pad_token_id=PAD, do_sample=True, temperature=temperature),
        seed=d.between(0, 99),
        draft=with_opinions(replace(model, seed=model.seed + 1), 8.0),
        draft_tokens=d.between(2, 3),
    )


def with_opinions(model: Description, firmness: float) -> Description:
    return replace(model, gains=(*MEMORYLESS, ("lm_head", firmness)))
