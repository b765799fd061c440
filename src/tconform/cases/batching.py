"""Requests that share one continuously batched model."""

from typing import Any, Literal

from msgspec import field
from msgspec.structs import replace

from tconform.cases.calls import Menu
from tconform.cases.draw import Draw, strategy
from tconform.cases.generation import with_opinions
from tconform.cases.models import tiny_model
from tconform.cases.prompts import PAD, Case, Prompt
from tconform.models.description import Data
from tconform.models.rules import Rules

# Offloading and asynchronous batching are left out, since both need an accelerator.
SETTINGS: Menu = {
    "allow_block_sharing": (False,),
    "scheduler_type": ("prefill_first",),
    "max_requests_per_batch": (1, 2, 3),
    "safety_margin": (0.0, 0.5),
    "q_padding_interval_size": (4,),
    "kv_padding_interval_size": (8,),
}
SAMPLING: Menu = {"temperature": (0.5, 2.0), "top_k": (1, 3), "top_p": (0.6,)}
PROCESSING: Menu = {
    "repetition_penalty": (1.8,),
    "suppress_tokens": ((1, 4, 7),),
    "min_new_tokens": (3,),
    "no_repeat_ngram_size": (2,),
    "renormalize_logits": (True,),
    "temperature": (0.5,),
}


class Request(Data, frozen=True, kw_only=True):
    tokens: tuple[int, ...]
    own: dict[str, Any] = field(default_factory=dict)  # settings that only this request has
    arrives_at: int = 0  # a pass of the model; or later, when all before it are done
    cancelled_after: int | None = None  # so many passes
    streaming: bool = False


class Traffic(Case, frozen=True, kw_only=True):
    """Its prompt is for a plain pass afterwards."""

    driver: Literal["generate_batch", "manager"]
    requests: tuple[Request, ...]
    rules: Rules
    settings: dict[str, Any]
    route: str = "passed"  # of the rules
    fetching: str = "any"  # how the manager's results are taken

    @property
    def reach(self) -> int:
        return max(len(request.tokens) for request in self.requests) + self.rules.max_new_tokens

    def situations(self) -> dict[str, bool]:
        return super().situations() | {f"setting:{name}": True for name in self.settings}


@strategy
def traffic(d: Draw) -> Traffic:
    return _traffic(d)


def _traffic(d: Draw) -> Traffic:
    model, page, samples = tiny_model(d, vocab=13, rarity=10), d.pick((4, 4, 8)), d.one_in(3)
    is_managed, noise = d.fixed["driver"] == "manager", d.noise()
    rules: dict[str, Any] = {"max_new_tokens": d.between(1, 9), "pad_token_id": PAD}
    rules["eos_token_id"] = d.pick(((), (3,), (0,), (2, 5)))
    settings = {"page_size": page, "max_batch_tokens": d.pick((64, 7, 3, 16))} | d.some(SETTINGS, 6)
    if samples:
        rules |= {"do_sample": True, "num_return_sequences": d.pick((1, 2, 3))} | d.some(
            SAMPLING, 2
        )
    if samples and is_managed and d.one_in(2):
        settings["per_request_processors"] = True
    requests: list[Request] = []
    for _ in range(d.between(2, 6)):
        tokens = [noise.randrange(model.vocab) for _ in range(d.near(2 * page, 1, 18))]
        if requests and not d.one_in(3):  # a prefix that is shared, wholly or but for one token
            shared = (d.pick(requests).tokens * 2)[: d.near(d.pick((page, 2 * page)), 1, 18)]
            tokens = [*shared, *tokens[: d.pick((0, 1, 5))]]
            if d.one_in(3):
                tokens[d.between(0, min(page, len(shared) - 1))] = tokens[-1] // 2 + 6
        request = Request(tokens=tuple(tokens))
        requests.append(_managed(d, request, rules, settings) if is_managed else request)
    # A scarce cache holds the longest request and little else, so that others wait or are evicted.
    pages = -(-(max(len(request.tokens) for request in requests) + 10) // page)
    settings["num_blocks"] = pages * model.layers * d.pick((20, 20, 2, 1)) + 2
    prompt = Prompt(tokens=(requests[0].tokens,))
    return Traffic(
        driver=d.fixed["driver"],
        model=model,
        prompt=prompt,
        requests=tuple(requests),
        rules=Rules(**rules),
        settings=settings,
        route=d.pick(
            ("passed", "passed", "model")
            + ("keyword", "model config", "second call") * (not is_managed)
        ),
        fetching=d.pick(("any", "any", "by id")) if is_managed and not samples else "any",
    )


@strategy
def seeded_traffic(d: Draw) -> Traffic:
    return Traffic(
        model=tiny_model(d, rarity=10),
        prompt=Prompt(tokens=((1, 2),)),
        driver="generate_batch",
        requests=(Request(tokens=(1, 2)),),
        rules=Rules(max_new_tokens=8, pad_token_id=PAD, do_sample=True),
        settings={
            "page_size": 4,
            "num_blocks": 64,
            "max_batch_tokens": 64,
            "seed": d.in_turn((0, 7)),
        },
    )


@strategy
def sampled_traffic(d: Draw) -> Traffic:
    model = tiny_model(d, window="none", scaled=False, rarity=50, tied=False, layers=1, vocab=4)
    requests, copies = d.in_turn(((48, 1), (6, 8)))
    return Traffic(
        model=with_opinions(model, 1.0),
        prompt=Prompt(tokens=((1,),)),
        driver="generate_batch",
        requests=(Request(tokens=(1,)),) * requests,
        rules=Rules(
            max_new_tokens=12, pad_token_id=PAD, do_sample=True, num_return_sequences=copies
        ),
        settings={
            "page_size": 16,
            "num_blocks": 128,
            "max_batch_tokens": 64,
            "seed": d.between(1, 99),
        },
    )


@strategy
def processed_traffic(d: Draw) -> Traffic:
    case = _traffic(d)
    greedy = Rules(max_new_tokens=case.rules.max_new_tokens, pad_token_id=PAD, eos_token_id=(3,))
    return replace(case, rules=replace(greedy, **d.some(PROCESSING, 3)), route="passed")


def _managed(d: Draw, request: Request, rules: dict[str, Any], settings: dict[str, Any]) -> Request:
    own = d.some({"max_new_tokens": (1, 4, 9), "eos_token_id": ((4,), (1, 6))}, 4)
    if "per_request_processors" in settings:  # which can set only what the others have too
        own |= d.some({name: values for name, values in SAMPLING.items() if name in rules}, 2)
    arrives_at = d.pick((0, 0, 1, 3, 999))
    can_cancel = rules.get("num_return_sequences", 1) == 1 and arrives_at < 999
    return Request(
        tokens=request.tokens,
        own=own,
        arrives_at=arrives_at,
        cancelled_after=d.between(1, 4) if can_cancel and d.one_in(6) else None,
        streaming=d.one_in(4),
    )
