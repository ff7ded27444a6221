"""What a column's name says, and what a study or a site may be called."""

import re
import unicodedata

MAX_NAME_LENGTH = 60
NAME_RULE = f"up to {MAX_NAME_LENGTH} ASCII letters, digits, `-` and `_`, starting with a letter or digit"

_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)
"""Windows lets no file or folder have one of these names."""
_PATIENT_ID = re.compile(
    r"(.* )?(patient|pat|pt|subject|subj|case|participant|person|record|pid|mrn)s? ?(submitter |study )?"
    r"(id|identifier|no|nr|num|number|code|barcode|uuid|key)|id|pid|mrn|ssn|usubjid|patient|subject|participant"
    r"|seqn|eid|(nhs|chi|chart) (number|no)|(id|no|nr|num) (patient|pat)"
    r"|patienten ?(id|nr|nummer)"
)
_AGE = re.compile(r"\bage|(entry|exit)age")
_DATE = re.compile(r"\b(date|datetime|timestamp|dt|dtm|dtc|dob|dod|fecha)\b|datum|(birth|death|dx)date")
_EVENT = re.compile(
    r"(yes|y|true|dead|died|death|deceased|event|failed|failure|relapsed?|recurred|recurrence|progressed"
    r"|progression)( (of|from|due to) .*)?"
)
_ENTRY = re.compile(
    r"(t ?|(time|days|weeks|months|years) (of |at |to |until |from \w+ to )?|delayed )?(study |cohort )?"
    r"(start|entry|enter|enroll?ment|inclusion|recruitment)( (time|days?|weeks|months|years))?"
    r"|t0|l(eft)? ?trunc\w*( time)?|trunc\w*( time)?"
)
_NOT_THE_EVENT = re.compile(
    r"cnsr|(?<!li)cens(?!us)|zens|alive|living|surviv|vital|\b(lost|ltfu|free|no (event|death)|csr|cns$"
    r"|lebt|lebend|levend|vivant|vivo)\b"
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


def names_a_number(name: str) -> bool:
    """Like `LopNr` or `hosp_no`, but also like `node_number` and `lipid`, so the values must agree."""
    return re.search(r"(id|nr|no|num|number|nummer|code|key)\W*$", name.casefold()) is not None


def names_date(name: str) -> bool:
    """CDISC ends a date's name in DT, DTM or DTC. `age_at_date_of_entry` is none."""
    is_span = bool(unit_in(name) or {"age", "year", "to", "since"} & set(words(name)))
    return not is_span and bool(_DATE.search(" ".join(words(name))) or re.fullmatch(r"[A-Z]+DT[MC]?", name))


def names_event(label: str) -> bool:
    return is_named(_EVENT, label)


def names_entry(name: str, time_column: str) -> bool:
    """Age at entry is an ordinary feature, unless age is also the time scale."""
    on_age_scale = all(_AGE.search(" ".join(words(each))) for each in (name, time_column)) and bool(
        re.search(r"entry|enrol|inclu|recruit|start|baseline|\bin\b(?! years)", " ".join(words(name)))
    )
    undated = " ".join(word for word in words(name) if word not in ("date", "of", "dt"))
    return on_age_scale or is_named(_ENTRY, name) or is_named(_ENTRY, undated)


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
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", unaccented)[: MAX_NAME_LENGTH - 4].strip("-_") or otherwise
    return f"{name}_" if _DEVICE.fullmatch(name) else name
