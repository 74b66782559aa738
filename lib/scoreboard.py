"""The README's scoreboard, from the claims that the published notebooks have judged."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from lib import files

CLAIMS = "claims.json"
REGION = re.compile(r"(?<=<!-- scoreboard -->\n).*?(?=<!-- end of scoreboard -->)", re.DOTALL)


def escape_markdown(text: str) -> str:
    """Markdown that shows `text` as it is."""
    return re.sub(r"[\\`*_$<&|~]|(?<=\])\(", r"\\\g<0>", text)


def format_claims(bar: str, claims: Iterable[Sequence[str]]) -> str:
    """Markdown for rows of (the claim, the figure that it is held to, ours, the verdict)."""
    rows = ("| {} | {} | {} | **{}** |".format(*claim) for claim in claims)
    return "\n".join([f"| Claim | {bar} | Here | Verdict |", "|---|---|---|---|", *rows])


def format_scoreboard() -> str:
    """A table for each paper, in which a claim starts with a link to its notebook."""
    judged = [(path.parent.name, files.read_json(path)) for path in sorted(files.FIGURES.glob(f"*/{CLAIMS}"))]
    parts = []
    for (source, bar), group in groupby(judged, lambda each: (each[1]["source"], each[1]["bar"])):
        claims = [
            (
                f"[{notebook[:2]}](notebooks/{notebook}.ipynb) {escape_markdown(claim)}",
                *map(escape_markdown, rest),
            )
            for notebook, stored in group
            for claim, *rest in stored["claims"]
        ]
        parts.append(f"### {source}\n\n{format_claims(bar, claims)}\n\n")
    return "".join(parts)


def update_readme() -> None:
    if (path := files.ROOT / "README.md").is_file():
        files.write_file(path, REGION.sub(lambda _: format_scoreboard(), path.read_text(encoding="utf-8")))
