"""The card that goes with the consortium's models, for a hospital that took no part in the study."""

import re
from collections.abc import Iterator, Sequence

from federation.report import provenance
from federation.report.blocks import Block, Heading, Section, Table, Text
from federation.report.lettering import left_to_right
from federation.report.results import Results
from federation.report.wording import listed, short

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#!@:]")


def model_card(results: Results, analyses: Sequence[Section]) -> dict[str, bytes]:
    """model/README.md, or nothing if the round made no model. It holds only what results.json does."""
    if not results.document.get("models"):
        return {}
    return {"model/README.md": ("\n\n".join(_paragraphs(results, analyses)) + "\n").encode(errors="replace")}


def _paragraphs(results: Results, analyses: Sequence[Section]) -> Iterator[str]:
    study, files = results.study, results.document["models"]
    yield f"# Model card: {_text(study.name)}"
    yield _text(" · ".join(provenance.summary(results))) + f". Sites: {_text(listed(results.profiles, 30))}."
    yield _table(["File", "SHA-256"], list(files.items()))

    yield "## What the models predict"
    if results.is_binary:
        yield "The probability of the study's outcome."
    else:
        risk = "The cumulative incidence of the event" if results.competing else "Survival free of the event"
        origin = "birth" if study.time_scale == "age" else "the start of follow-up"
        origin = f"the landmark at {results.duration(study.landmark)}" if study.landmark else origin
        yield f"{risk}, at times in {_text(study.time_unit)} from {origin}, and a score that ranks patients."
    yield (
        "They were made only from what the sites released, and hold no patient's record. Their level of risk "
        "is the average of the study's sites. They are research results, not a medical device: validate one "
        "on your own patients before you rely on it, and recalibrate it if your patients' risk differs."
    )
    outcome = "--event COLUMN"
    if not results.is_binary:
        outcome = f"--time COLUMN {outcome}{'=CODE --competing CODE' * results.competing}"
    example = next(iter(files))
    yield (
        "```\n"
        f"fedsurv validate {example} patients.csv {outcome} --out validation --recalibrate\n"
        f"fedsurv predict validation/{example} new-patients.csv\n```"
    )

    yield "## Columns"
    yield "Name the columns as below. A column that you lack counts as missing, at some cost in accuracy."
    rows = []
    for name, feature in study.features.items():
        values = ", ".join(feature.levels) or " to ".join(map(short, feature.range or ()))
        holders = sum(name in profile.features for profile in results.profiles.values())
        rows.append([name, results.label(name), values, f"{holders} of {len(results.profiles)}"])
    yield _table(["Column", "Meaning", "Values", "Sites that record it"], rows)

    yield "## Accuracy"
    yield (
        "Each site judged its own copy of a model on held-out patients. The best guide to a new hospital is "
        'the column "Other sites only", where a table has it. The round\'s report has the methods.'
    )
    judged = {name.partition(".")[0] + kind for name in files for kind in ("-by-site", "-slope-and-ratio")}
    caveats = list(provenance.caveats(results))
    for section in analyses:
        for table in (block for block in section.blocks if isinstance(block, Table) and block.name in judged):
            yield from _markdown(table)
            caveats += [f"{section.title}: {caveat}" for caveat in section.caveats]
    if caveats:
        yield "## Cautions"
        yield "\n".join(f"- {_text(text)}" for text in dict.fromkeys(caveats))
    for section in analyses:
        for block in section.model:
            yield from _markdown(block)


def _markdown(block: Block) -> Iterator[str]:
    if isinstance(block, Table):
        yield from filter(
            None, [f"**{_text(block.caption)}**", _table(block.header, block.rows), _text(block.note)]
        )
    elif isinstance(block, Heading | Text):
        yield "## " * isinstance(block, Heading) + _text(block.text)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(map(_text, row))} |" for row in [header, ["---"] * len(header), *rows])


def _text(text: str) -> str:
    """Users' names stay text in Markdown."""
    return _MARKUP.sub(r"\\\g<0>", left_to_right(" ".join(text.split())))
