"""What a site may list under `confirmed`: scales that are right although they differ from the others'."""

from collections.abc import Collection

from federation.study.problems import suggestion

TIME = "time"
EVERYTHING = "*"


def unknown_confirmations(confirmed: Collection[str], features: Collection[str]) -> list[str]:
    known = {TIME, EVERYTHING, *features}
    return [
        f"`confirmed` names `{name}`, which is neither `time` nor a feature.{suggestion(name, known)}"
        for name in sorted(set(confirmed) - known)
    ]
