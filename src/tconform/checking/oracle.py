"""Ask the reference about a case, and let the case's tolerance learn from each answer."""

from collections.abc import Sequence
from functools import lru_cache, partial

import torch
from torch import Tensor

from tconform.cases.generation import Generation
from tconform.cases.prompts import Prompt
from tconform.checking import answers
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
    exact = answers.answer(("pass", *question), partial(_pass, torch.float64, *question))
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
    return _slim(decoder(prompt.ids, prompt.real, prompt.position_ids, visible, documents))


def _slim(done: Pass) -> Pass:
    if answers.are_kept():
        done.linears.clear()  # most of its size, and of use to explanations alone
    return done


def _noise(
    model: Model,
    prompt: Prompt,
    visible: Tensor | None,
    documents: Tensor | None,
    exact: Pass | None,
    dtype: torch.dtype,
) -> float:
    question = (model, prompt, visible, documents)

    def compute() -> float:
        wide, narrow = exact or _pass(torch.float64, *question), _pass(dtype, *question)
        return relative_error(narrow.logits[wide.real], wide.logits[wide.real])

    return answers.answer(("noise", *question, dtype), compute)


def _note(exact: Pass) -> None:
    record = RECORD.get()
    record.reference_passes.append(exact)
    if exact.routing_margin < 3 * FLOORS[record.tolerance.dtype]:
        raise Unsupported(
            "rounding could send a token to another expert, so no answer is the right one"
        )


def weights(model: Model) -> dict[str, Tensor]:
    """Return every weight that the model has, by name."""

    def compute() -> dict[str, Tensor]:
        decoder = _decoder(model, torch.float64)
        if not decoder.weights:  # it makes each one as it first needs it
            decoder(torch.zeros(1, 1, dtype=torch.long))
        return {name: weight.float() for name, weight in decoder.weights.items()}  # as drawn

    return answers.answer(("weights", model), compute)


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
        return loss, dict(zip(decoder.weights, gradients, strict=True)), _slim(done)

    question = ("train", model, prompt, labels, items)
    loss, gradients, exact = answers.answer(question, partial(step, torch.float64))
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
    question = ("generate", case, record.device, record.tolerance.dtype)
    decoded, prompts = answers.answer(question, partial(_generate, case))
    record.tolerance.rehearsals += [
        partial(_noise, case.model, prompt, None, None, None) for prompt in prompts
    ]
    return decoded


def _generate(case: Generation) -> tuple[Decoded, list[Prompt]]:
    """Also return every prompt that was run on the way."""
    record = RECORD.get()
    prompt = case.prompt.with_positions()
    passes: dict[Prompt, Pass] = {}

    def passed(longer: Prompt) -> Pass:
        if longer not in passes:
            passes[longer] = _pass(torch.float64, case.model, longer)
            _note(passes[longer])
        return passes[longer]

    def extend(rows: Sequence[int], new: Sequence[Sequence[int]]) -> Pass:
        return passed(prompt.rows(rows).extended(new))

    histories = [
        History(tokens, mask.index(1), row) if case.gives_ids else History((), 0, row)
        for row, (tokens, mask) in enumerate(zip(prompt.tokens, prompt.full_mask, strict=True))
    ]
    record.tolerance.rehearsals.append(
        partial(_noise, case.model, prompt, None, None, passed(prompt))
    )
    referee = Referee(record.tolerance.tie_margin(passed(prompt).logits))
    if case.rules.num_beams > 1:
        return beam_search(extend, histories, case.rules, referee), list(passes)

    generator = torch.Generator(record.device).manual_seed(case.seed)

    def clocks(shape: torch.Size) -> Tensor:
        # This is the noise that torch.multinomial draws for one sample a row.
        return torch.empty(shape, device=record.device).exponential_(generator=generator).cpu()

    return decode(extend, histories, case.rules, referee, clocks), list(passes)
