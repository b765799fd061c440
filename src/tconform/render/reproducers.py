"""A page of the known issues that one build shows, each with its script."""

import re

from tconform.render.markdown import code
from tconform.results.schema import SIGNATURE, Explanation, Results
from tconform.results.wording import said

HEADINGS = {
    "bug": "Bugs",
    "by-design": "Traps that upstream may intend",
    "limit": "Options that the release lacks",
}


def name_for(title: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", title.lower())[:10]) + ".py"


def page(results: Results, explanations: dict[str, Explanation]) -> str:
    lines = [
        f"<!-- {SIGNATURE} -->",
        f"# Faults alive in transformers {results.subjects[0].version}",
        "",
        "Each script needs only torch and transformers, and exits 1 while the fault is there.",
    ]
    for kind, heading in HEADINGS.items():
        lines += ["", f"## {heading}", ""]
        for title, explanation in explanations.items():
            if (issue := results.issues[title]).kind == kind:
                report = f" ([report]({issue.link}))" if issue.link else ""
                symptom = code(said(explanation.failure))
                lines.append(f"- [{title}]({name_for(title)}){report}: {symptom}")
    return "\n".join(lines) + "\n"
