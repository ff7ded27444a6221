"""A reader with nothing but the printed page and a calculator gets the saved model's risk."""

import html
import math
import re

import numpy as np
import pandas as pd
import pytest

import fedsurv
from federation import round as rounds
from federation.protocol.memory import MemoryTransport
from federation.protocol.participants import introduce_sites
from federation.protocol.sites import Sites
from federation.reporting import render_report
from tests.report.studies import members_of, simulated

PATIENTS = [
    {"age": 71.0, "marker": 4.0, "stage": "III", "drug": "no"},
    {"age": 45.0, "marker": 1.5, "stage": "II", "drug": "yes"},
    {"age": 88.0, "marker": math.nan, "stage": "III", "drug": "yes"},
]
TERMS = {"terms": ["drug", "age", "stage", "marker", "drug:stage"], "splines": {"age": 4}, "per": {"age": 10}}


@pytest.fixture(scope="module", params=["survival", "competing", "binary"])
def study(request, tmp_path_factory):
    """The page, the model card, and the models as a hospital loads them."""
    kind, folder = request.param, tmp_path_factory.mktemp("model")
    frames = simulated({"north": 500, "south": 500}, binary=kind == "binary")
    if kind == "competing":
        causes = 1 + (np.arange(500) % 3 == 0)
        frames = {
            name: (X, fedsurv.outcome(y["time"], y["event"] * causes)) for name, (X, y) in frames.items()
        }
    analyses = {"cox": TERMS | {"imputations": 2}, "rules": {}}
    members = members_of(frames, analyses=analyses, horizons=[] if kind == "binary" else [730])
    transport = MemoryTransport(members, rounds.allowed_steps())
    sites = Sites(members[0].study, transport, list(frames), round=1, nonce="nonce")
    profiles = introduce_sites(sites)
    findings = {each.name: each.run(sites, profiles, settings) for each, settings in rounds.plan(sites.study)}
    analysed, models = rounds.Analysed(sites, profiles, findings), {}
    for name, data in rounds.consortium_models(analysed).items():
        (path := folder / name.removeprefix("model/")).write_bytes(data)
        models[path.stem] = fedsurv.load(path)
    files = render_report(rounds.compile_results(analysed))
    page = files["report.html"].decode().replace("\N{MINUS SIGN}", "-")
    return kind, page, files["model/README.md"].decode(), models


def printed(page, name):
    """A table's rows, as a label and numbers, and its note."""
    if f'id="{name}"' not in page:
        return [], ""
    body, note = re.search(rf'id="{name}".*?<tbody>(.*?)</tbody>.*?"note">(.*?)<', page, re.S).groups()
    rows = [re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row) for row in body.split("</tr>")[:-1]]
    return [(html.unescape(label), [*map(number, cells)]) for label, *cells in rows], html.unescape(note)


def number(text):
    return float(text.replace(",", ""))


def cox_scores(page, patient):
    rows, note = printed(page, "cox-model")

    def value(words):
        if statement := re.fullmatch(r"\[(\w+) is (.+)]", words):
            return patient[statement[1]] == statement[2]
        curve, name, per = re.fullmatch(r"(?:Curve (\d) of )?(\w+)(?: / (\S+))?", words).groups()
        amount = patient[name]
        if curve:
            cube = r"c\((\S+)\)"
            formula = rf"curve {curve} is \({cube} - (\S+) {cube} \+ (\S+) {cube}\) / ([\d,]+(?:\.\d+)?)"
            first, less, second, more, third, divisor = map(number, re.search(formula, note).groups())
            cubes = [max(amount - knot, 0) ** 3 for knot in (first, second, third)]
            amount = (cubes[0] - less * cubes[1] + more * cubes[2]) / divisor
        return amount / float(per or 1)

    points = [
        (math.prod(map(value, label.split(" \N{MULTIPLICATION SIGN} "))) - mean) * np.array(coefficients)
        for label, (mean, *coefficients) in rows
    ]
    added = re.search(r"sum of the points, plus (\S+)\.<", page)
    return np.nansum(points, axis=0) + (number(added[1]) if added else 0)


def holds(condition, patient):
    if either := re.fullmatch(r"\((.*) or missing\)", condition):
        return holds(either[1], patient) or pd.isna(patient[re.search("[a-z]+", condition)[0]])
    if stated := re.fullmatch(r"(\w+) is (missing|recorded)", condition):
        return pd.isna(patient[stated[1]]) == (stated[2] == "missing")
    if level := re.fullmatch(r"(\w+) is (not |none of |one of |)(.+)", condition):
        return (patient[level[1]] in level[3].split(", ")) != level[2].startswith("no")
    low, name, sign, limit = re.fullmatch(r"(?:(\S+) < )?(\w+) ([>≤]) (\S+)", condition).groups()
    value = patient[name]
    return value > float(limit) if sign == ">" else float(low or "-inf") < value <= float(limit)


def rules_scores(page, patient):
    def points(label, each, uncollected):
        if not patient.keys() >= set(re.findall(r"\w+", label)) & PATIENTS[0].keys():
            return uncollected
        if linear := re.fullmatch(r"For each unit of (\w+) above (\S+), .* between (\S+) and (\S+)", label):
            centre, low, high = map(number, linear.groups()[1:])
            return each * (np.clip(patient[linear[1]], low, high) - centre)
        return each * (label == "Everybody" or all(holds(one, patient) for one in label[3:].split(" and ")))

    tables = (printed(page, name)[0] for name in ("rules-points", "rules-competing-points"))
    return np.array([np.nansum([points(label, *cells) for label, cells in rows]) for rows in tables])


def risk(page, model, scores):
    """By two years."""
    rows, _ = printed(page, f"{model}-baseline")
    if not rows:
        return 1 / (1 + math.exp(-scores[0]))
    total, before = 0, np.zeros(len(rows[0][1]))
    for time, hazards in rows:
        now = hazards * np.exp(scores[: len(hazards)])
        total += (math.exp(-before.sum()) - math.exp(-now.sum())) * (now - before)[0] / (now - before).sum()
        before = now
        if time == "2 years":
            return total
    raise AssertionError("the horizon is not printed")


@pytest.mark.filterwarnings("ignore:.*lacks")
@pytest.mark.parametrize(("model", "scores"), [("cox", cox_scores), ("rules", rules_scores)])
def test_the_printed_model_gives_the_saved_models_risk(study, model, scores):
    kind, page, _, models = study
    without_marker = {name: value for name, value in PATIENTS[0].items() if name != "marker"}
    for patient in [*PATIENTS, *[without_marker] * (model == "rules")]:
        X, saved = pd.DataFrame([patient]), models[model]
        expected = saved.predict_proba(X)[0, 1] if kind == "binary" else saved.incidence_at(X, [730]).item()
        # With competing events, the page adds up over a few times and the model over hundreds.
        tolerance = 0.005 if kind == "competing" else 0.0002
        assert risk(page, model, scores(page, patient)) == pytest.approx(expected, abs=tolerance)


def test_the_model_card_prints_the_same_models(study):
    _, page, card, _ = study
    card = card.replace("\\", "").replace("\N{MINUS SIGN}", "-")
    for label, figures in [*printed(page, "cox-model")[0], *printed(page, "rules-points")[0]]:
        rows = re.findall(rf"^\| {re.escape(label)} \| (.*) \|$", card.split("## Working", 1)[1], re.M)
        assert figures in [[*map(number, row.split(" | "))] for row in rows]
