"""Test whether a sampled chain of tokens follows a distribution, with a bound on false alarms."""

import math

import torch
from torch import Tensor

# By Ville's inequality, honest samples reach this much evidence at most once in a million chains.
CONVINCING = math.log(1e6)


def evidence_of_bias(chain: Tensor, target: list[list[float]], draft: list[list[float]]) -> float:
    """Log of how much better some tilt of the target explains the chain than the target does.

    Both tables give the probability of each token after each token. The tilts lean toward or away
    from what the draft prefers, what the target prefers, and saying a token again.
    """
    p, q = torch.tensor(target, device="cpu"), torch.tensor(draft, device="cpu")
    before, after = chain[..., :-1].cpu(), chain[..., 1:].cpu()
    leanings = [q > p, q == q.amax(-1, keepdim=True), p == p.amax(-1, keepdim=True)]
    leanings += [torch.eye(len(p), dtype=torch.bool, device="cpu")]
    evidence = []
    for leaning in leanings:
        for strength in (-3.0, -1.5, -0.7, 0.7, 1.5, 3.0):
            tilted = p * (strength * leaning).exp()
            tilted /= tilted.sum(-1, keepdim=True)
            evidence.append((tilted / p)[before, after].log().sum())
    mean = float(torch.stack(evidence).logsumexp(0)) - math.log(len(evidence))
    return mean if (p[before, after] > 0).all() else math.inf
