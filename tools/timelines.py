"""The history as a page: each known issue, and the releases that show it."""

import re
from collections import defaultdict

from tconform.results.published import HIDDEN, SHOWN, History, Topic
from tconform.results.schema import SIGNATURE


def page(history: History) -> str:
    def first_seen(topic: Topic) -> int:
        return min(line.index(SHOWN) for line in topic.timelines.values())

    rows = [
        f"| {f'[{i.title}]({i.link})' if i.link else i.title} | {i.kind} | {_where(i, history)} |"
        for i in sorted(history.issues, key=first_seen)
    ]
    lines = [
        f"<!-- {SIGNATURE} -->",
        f"# Faults of transformers {history.releases[0]} to {history.releases[-1]}",
        "",
        f"{len(history.releases)} releases, `{history.profile}` at seed {history.seed}, on the CPU "
        f"with Python {history.python} and torch {history.torch}.",
        "",
        "| fault | kind | shown by |",
        "|---|---|---|",
        *rows,
    ]
    return "\n".join(lines) + "\n"


def _where(topic: Topic, history: History) -> str:
    families = defaultdict(list)
    for family, line in topic.timelines.items():
        stretches = re.finditer(f"{SHOWN}([{SHOWN}{HIDDEN}]*{SHOWN})?", line)
        ends = ([history.releases[s.start()], history.releases[s.end() - 1]] for s in stretches)
        families[", ".join(" to ".join(dict.fromkeys(pair)) for pair in ends)].append(family)
    return "<br>".join(f"{', '.join(names)}: {spans}" for spans, names in families.items())
