"""Ask the reference about a case, and let the case's tolerance learn from each answer."""

from collections.abc import Sequence
from functools import lru_cache, partial

import torch
from torch import Tensor

from tconform.cases.generation import Generation
from tconform.cases.prompts import Prompt
from tconform.checking.record import RECORD
from tconform.checking.tolerance import FLOORS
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
    inputs = (prompt.ids, prompt.real, prompt.position_ids, visible, documents)
    exact = _decoder(model, torch.float64)(*inputs)
    record = RECORD.get()
    _note(exact)
    record.tolerance.rehearsals.append(
        (exact.logits[exact.real], lambda dtype: _decoder(model, dtype)(*inputs).logits[exact.real])
    )
    return exact


def _note(exact: Pass) -> None:
    record = RECORD.get()
    record.reference_passes.append(exact)
    if exact.routing_margin < 3 * FLOORS[record.tolerance.dtype]:
        raise Unsupported(
            "rounding could send a token to another expert, so no answer is the right one"
        )


def weights(model: Model) -> dict[str, Tensor]:
    """Return every weight that the model has, by name."""
    decoder = Decoder(model)
    decoder(torch.zeros(1, 1, dtype=torch.long))
    return decoder.weights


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
    rounded = lru_cache(step)
    record.tolerance.rehearsals.append((loss, lambda dtype: rounded(dtype)[0]))
    is_smooth = exact.kink_margin > 64 * torch.finfo(record.tolerance.dtype).eps
    gradients = gradients if is_smooth else {}
    record.tolerance.rehearsals += [
        (gradient, partial(lambda name, dtype: rounded(dtype)[1][name], name))
        for name, gradient in gradients.items()
    ]
    return loss, gradients


def generate(case: Generation) -> Decoded:
    """Decode as the case asks, up to the first choice that rounding could turn."""
    record = RECORD.get()
    prompt = case.prompt.with_positions()

    @lru_cache(maxsize=1)  # the margin's pass is usually the first step's too
    def cached(longer: Prompt) -> Pass:
        return run(case.model, longer)

    def extend(rows: Sequence[int], new: Sequence[Sequence[int]]) -> Pass:
        return cached(prompt.rows(rows).extended(new))

    histories = [
        History(tokens, mask.index(1), row) if case.gives_ids else History((), 0, row)
        for row, (tokens, mask) in enumerate(zip(prompt.tokens, prompt.full_mask, strict=True))
    ]
    referee = Referee(record.tolerance.tie_margin(cached(prompt).logits))
    if case.rules.num_beams > 1:
        return beam_search(extend, histories, case.rules, referee)

    generator = torch.Generator(record.device).manual_seed(case.seed)

    def clocks(shape: torch.Size) -> Tensor:
        # This is the noise that torch.multinomial draws for one sample a row.
        return torch.empty(shape, device=record.device).exponential_(generator=generator).cpu()

    return decode(extend, histories, case.rules, referee, clocks)
