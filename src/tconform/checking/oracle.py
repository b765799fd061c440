"""Ask the reference about a case, and let the case's tolerance learn from each answer."""

from collections.abc import Sequence
from functools import lru_cache, partial

import torch
from torch import Tensor

from tconform.cases.generation import Generation
from tconform.cases.prompts import Prompt
from tconform.checking.record import RECORD
from tconform.checking.tolerance import FLOORS, relative_error
from tconform.checking.traced import Unsupported
from tconform.model.description import Model
from tconform.reference.beam import beam_search
from tconform.reference.decoder import Decoder, Pass, next_token_loss
from tconform.reference.decoding import Decoded, decode
from tconform.reference.scoring import History, Referee

_decoder = lru_cache(maxsize=4)(Decoder)


def run(
    model: Model, prompt: Prompt, visible: Tensor | None = None, documents: Tensor | None = None
) -> Pass:
    """Run the reference on the whole prompt."""
    question = (model, prompt, visible, documents)
    exact = _pass(torch.float64, *question)
    _note(exact)
    RECORD.get().tolerance.rehearsals.append(partial(_noise, *question, exact))
    return exact


def _pass(
    dtype: torch.dtype,
    model: Model,
    prompt: Prompt,
    visible: Tensor | None = None,
    documents: Tensor | None = None,
) -> Pass:
    decoder = _decoder(model, dtype)
    return decoder(prompt.ids, prompt.real, prompt.position_ids, visible, documents)


def _noise(
    model: Model,
    prompt: Prompt,
    visible: Tensor | None,
    documents: Tensor | None,
    exact: Pass,
    dtype: torch.dtype,
) -> float:
    narrow = _pass(dtype, model, prompt, visible, documents)
    return relative_error(narrow.logits[exact.real], exact.logits[exact.real])


def _note(exact: Pass) -> None:
    record = RECORD.get()
    record.reference_passes.append(exact)
    if exact.routing_margin < 3 * FLOORS[record.tolerance.dtype]:
        raise Unsupported(
            "rounding could send a token to another expert, so no answer is the right one"
        )


def weights(model: Model) -> dict[str, Tensor]:
    """Return every weight that the model has, by name."""
    decoder = _decoder(model, torch.float64)
    if not decoder.weights:  # it makes each one as it first needs it
        decoder(torch.zeros(1, 1, dtype=torch.long))
    return {name: weight.float() for name, weight in decoder.weights.items()}  # as drawn


def train(
    model: Model, prompt: Prompt, labels: Tensor, items: int | None = None
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the training loss, and each weight's gradient unless rounding could turn it."""
    record = RECORD.get()

    def step(dtype: torch.dtype) -> tuple[Tensor, dict[str, Tensor], Pass]:
        decoder = Decoder(model, dtype, training=True)
        with torch.enable_grad():
            done = decoder(prompt.ids, prompt.real, prompt.position_ids)
            loss = next_token_loss(done.logits.to(decoder.wide), labels, items)
        gradients = torch.autograd.grad(loss, list(decoder.weights.values()))
        return loss, dict(zip(decoder.weights, gradients, strict=True)), done

    loss, gradients, exact = step(torch.float64)
    _note(exact)
    is_smooth = exact.kink_margin > 64 * torch.finfo(record.tolerance.dtype).eps
    gradients = gradients if is_smooth else {}

    def noise(dtype: torch.dtype) -> float:
        rounded_loss, rounded, _ = step(dtype)
        pairs = [(rounded_loss, loss), *((rounded[n], exact) for n, exact in gradients.items())]
        return max(relative_error(*pair) for pair in pairs)

    record.tolerance.rehearsals.append(noise)
    return loss, gradients


def generate(case: Generation) -> Decoded:
    """Decode as the case asks, up to the first choice that rounding could turn."""
    record = RECORD.get()
    prompt = case.prompt.with_positions()
    passes: dict[Prompt, Pass] = {}

    def passed(longer: Prompt) -> Pass:
        if longer not in passes:
            passes[longer] = _pass(torch.float64, case.model, longer)
            _note(passes[longer])
            noise = partial(_noise, case.model, longer, None, None, passes[longer])
            record.tolerance.rehearsals.append(noise)
        return passes[longer]

    def extend(rows: Sequence[int], new: Sequence[Sequence[int]]) -> Pass:
        return passed(prompt.rows(rows).extended(new))

    histories = [
        History(tokens, mask.index(1), row) if case.gives_ids else History((), 0, row)
        for row, (tokens, mask) in enumerate(zip(prompt.tokens, prompt.full_mask, strict=True))
    ]
    referee = Referee(record.tolerance.tie_margin(passed(prompt).logits))
    if case.rules.num_beams > 1:
        return beam_search(extend, histories, case.rules, referee)

    generator = torch.Generator(record.device).manual_seed(case.seed)

    def clocks(shape: torch.Size) -> Tensor:
        # This is the noise that torch.multinomial draws for one sample a row.
        return torch.empty(shape, device=record.device).exponential_(generator=generator).cpu()

    return decode(extend, histories, case.rules, referee, clocks)
