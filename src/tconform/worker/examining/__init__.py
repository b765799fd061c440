"""Use a user's own checkpoint as its users do, with arguments left out, and note what it does."""

import torch

from tconform.results.behaviour import Behaviour
from tconform.running.protocol import Examine
from tconform.testing.run import is_the_machines
from tconform.worker.examining import model, tokenizer
from tconform.worker.examining.arguments import complaint


def behaviour(request: Examine, device: str) -> Behaviour:
    try:
        with torch.no_grad():
            return (
                tokenizer.behaviour(request)
                if request.rows is None
                else model.behaviour(request, device)
            )
    except Exception as problem:
        if is_the_machines(problem):
            raise
        return Behaviour(problem=complaint(problem))
