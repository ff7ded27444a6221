"""What a column's name says, and what a study or a site may be called."""

import re
import unicodedata

MAX_NAME_LENGTH = 60
NAME_RULE = f"up to {MAX_NAME_LENGTH} ASCII letters, digits, `-` and `_`, starting with a letter or digit"

_PATIENT_ID = re.compile(
    r"(patient|pat|pt|subject|subj|case|participant|person|record) ?(id|identifier|no|nr|num|number|code)"
    r"|id|pid|mrn|ssn|usubjid|patient|subject|nhs number|id (patient|pat)"
)
_ENTRY = re.compile(
    r"(t ?|(time|days|weeks|months|years) (of |at |to |until |from \w+ to )?|delayed )?(study |cohort )?"
    r"(start|entry|enter|enroll?ment|inclusion|recruitment)( (time|days?|weeks|months|years))?"
    r"|t0|left trunc\w*( time)?|trunc\w*( time)?"
)
_NOT_THE_EVENT = re.compile(
    r"cnsr|(?<!li)cens(?!us)|zens|alive|living|surviv(ed|or|es|ing)|\b(lost|ltfu|free|no (event|death))\b"
)
_UNITS = {
    **{unit: unit for unit in ("mm", "cm", "kg", "lb", "hours", "days", "weeks", "months", "years")},
    **{"lbs": "lb", "hrs": "hours", "wks": "weeks", "mos": "months", "yrs": "years", "yr": "years"},
}
_FILLER = {"at", "in", "of", "the", "diagnosis", "dx", "baseline", "patient", "tumor", "tumour", "status"}
_FILLER |= {"number", "num", "count", "positive", "lymph", "value", "level"}
_SYNONYMS = {"gender": "sex", "node": "nodes", "grading": "grade", "wt": "weight", "ht": "height"}
_SYNONYMS |= {"chemotherapy": "chemo", "menopause": "meno", "menopausal": "meno", "smoker": "smoking"}


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+|\+|-$", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def is_named(pattern: re.Pattern[str], name: str) -> bool:
    return pattern.fullmatch(" ".join(words(name))) is not None


def names_patient(name: str) -> bool:
    return is_named(_PATIENT_ID, name)


def names_entry(name: str, time_column: str) -> bool:
    """Age at entry is an ordinary feature, unless age is also the time scale."""
    on_age_scale = "age" in words(time_column) and {"age", "entry"} <= set(words(name))
    return on_age_scale or is_named(_ENTRY, name)


def may_mean_censored(name: str) -> bool:
    """Whether 1 in a flag of this name may mark the patients without the event, as in CDISC's CNSR."""
    return _NOT_THE_EVENT.search(" ".join(words(name))) is not None


def unit_in(name: str) -> str:
    """The unit that a name like `size_mm` or `Age (years)` ends with."""
    return _UNITS.get(words(name)[-1], "") if words(name) else ""


def stem(name: str) -> str:
    """Equal for names like `age`, `Age (years)` and `AGE_AT_DIAGNOSIS`."""
    kept = [word for word in words(name) if word not in _FILLER and word not in _UNITS]
    return " ".join(sorted(_SYNONYMS.get(word, word) for word in kept)) or name


def is_safe_name(name: str) -> bool:
    """Study and site names become store keys, folder names and Prefect run names."""
    return len(name) <= MAX_NAME_LENGTH and re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", name) is not None


def safe_name(text: str, otherwise: str) -> str:
    """The nearest name that a study or a site may have."""
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.sub(r"[^A-Za-z0-9_-]+", "-", unaccented)[: MAX_NAME_LENGTH - 4].strip("-_") or otherwise
