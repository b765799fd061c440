"""The history as a page: each known issue and default, and the releases that have it."""

from collections import defaultdict
from functools import partial
from itertools import groupby

from tconform.render.common import listed
from tconform.results import ledger
from tconform.results.published import SHOWN, VALUES, History, Topic
from tconform.results.schema import SIGNATURE


def page(history: History) -> str:
    topics = {topic.name: topic for topic in history.issues}
    lines = [
        f"<!-- {SIGNATURE} -->",
        f"# Faults of transformers {history.releases[0]} to {history.releases[-1]}",
        "",
        f"Each fault's witness was run on the CPU, with Python {history.python} and torch "
        f"{history.torch}. A range stands for the",
        "releases in it on which that family was tried, which [the manual](../docs/history.md) "
        "lists. The most harmful come first.",
        "",
        "| fault | kind | use | shown by |",
        "|---|---|---|---|",
    ]
    for name, issue in sorted(ledger.issues().items(), key=lambda named: named[1].rank):
        if name in topics and (where := _where(topics[name], SHOWN, history)):
            title = f"[{issue.title}]({issue.link})" if issue.link else issue.title
            lines.append(f"| {title} | {issue.nature} | {issue.use} | {where} |")
    lines += ["", "## Defaults", "", "| default | value | where |", "|---|---|---|"]
    for topic in history.defaults:
        for mark, value in zip(VALUES, topic.values, strict=False):
            lines.append(f"| {topic.title} | {value} | {_where(topic, mark, history)} |")
    return "\n".join(lines) + "\n"


def _where(topic: Topic, mark: str, history: History) -> str:
    families = defaultdict(list)
    for family in topic.timelines:
        runs = groupby(history.releases_of(family), key=partial(history.mark, topic, family))
        stretches = [list(releases) for found, releases in runs if found == mark]
        if spans := ", ".join(" to ".join(dict.fromkeys([s[0], s[-1]])) for s in stretches):
            families[spans].append(family)
    return "<br>".join(f"{listed(names, 5)}: {spans}" for spans, names in families.items())
