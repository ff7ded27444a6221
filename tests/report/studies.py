"""Rounds run in memory, for the report to describe."""

import json

import numpy as np
import pandas as pd
from sksurv.datasets import load_gbsg2

import fedsurv
from federation.intake.frames import align_frame, infer_features
from federation.protocol.memory import MemoryTransport
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.round import allowed_steps, run_round
from federation.study.dictionary import Study
from federation.study.policy import Policy

HOSTILE = {
    "sites": [
        "<script>window.ran=1</script>",
        "=SUM(1,2) $\\frac{$",
        "Universitätsklinikum 東京 " + "W" * 90,
    ],
    "features": {
        "age": '"><img src=x>',
        "marker": "@cmd|x",
        "stage": "{{ 7 * 7 }}\x07",
        "drug": "+drug" * 20,
    },
    "levels": ["-1+1", "</td><b>bold</b>", "=1+1"],
}


def outcome(event, time):
    return np.rec.fromarrays([np.asarray(event, bool), np.asarray(time, float)], names="event,time")


def members_of(frames, *, policy=None, secret=b"secret", absent=(), features=None, **keys):
    binary = next(iter(frames.values()))[1].dtype.names is None
    study = Study(
        **{"name": "study", "outcome": "binary" if binary else "survival"} | keys,
        sites=(*frames, *absent),
        features=features or infer_features({name: X for name, (X, _) in frames.items()}),
    )
    return [
        Site(name, study, *align_frame(name, study.features, X, y), policy=policy or Policy(), secret=secret)
        for name, (X, y) in frames.items()
    ]


def results_of(members):
    transport = MemoryTransport(members, allowed_steps())
    sites = Sites(members[0].study, transport, [site.name for site in members], round=1, nonce="nonce")
    return json.loads(json.dumps(run_round(sites), allow_nan=False))


def run(frames, **keys):
    return results_of(members_of(frames, **keys))


def gbsg2(lacking):
    """GBSG2 dealt at random to sites, each of which lacks some columns."""
    X, y = load_gbsg2()
    parts = np.array_split(np.random.default_rng(0).permutation(len(X)), len(lacking))
    return {
        name: (X.iloc[rows].drop(columns=list(columns)), y[rows])
        for (name, columns), rows in zip(lacking.items(), parts, strict=True)
    }


def simulated(sizes, *, binary=False, seed=0):
    """Sites of these sizes, with missing values, a treatment, and a marker that every third site lacks."""
    rng, frames = np.random.default_rng(seed), {}
    for index, (name, size) in enumerate(sizes.items()):
        X = pd.DataFrame(
            {
                "age": rng.normal(62, 10, size).round(),
                "marker": rng.lognormal(1, 0.7, size),
                "stage": rng.choice(["I", "II", "III"], size, p=[0.5, 0.35, 0.15]),
                "drug": rng.choice(["no", "yes"], size),
            }
        )
        risk = (
            0.05 * (X.age - 62) + 0.6 * np.log(X.marker) + 0.9 * (X.stage == "III") - 0.5 * (X.drug == "yes")
        )
        event, censoring = rng.exponential(2500 / np.exp(risk)), rng.uniform(500, 2500, size)
        X.loc[rng.random(size) < 0.12, "marker"] = np.nan
        y = (event < 900).astype(int) if binary else outcome(event <= censoring, np.minimum(event, censoring))
        frames[name] = (X.drop(columns="marker") if index % 3 == 2 else X, y)
    return frames


WORLD = {
    "sites": [
        "Universitätsklinikum Schleswig-Holstein, Klinik für Hämatologie und Onkologie, Campus Kiel",
        "国立がん研究センター中央病院(東京都中央区築地)消化管内科",
        "مستشفى الملك فيصل التخصصي ومركز الأبحاث 2",
        "Universitätsklinikum Schleswig-Holstein, Klinik für Hämatologie und Onkologie, Campus Lübeck",
    ],
    "labels": {
        "age": ("Age at the first histologically confirmed diagnosis of the primary tumour", "years"),
        "marker": ("血清中の癌胎児性抗原の治療開始前の濃度", "ng/mL"),
        "stage": ("مرحلة الورم عند التشخيص", ""),
        "drug": ("Adjuvant_chemotherapy_within_twelve_weeks_of_surgery", ""),
    },
    "stages": {
        "I": "限局性(リンパ節転移なし)",
        "II": "Locally advanced, with the involvement of regional lymph nodes",
        "III": "منتشر إلى أعضاء بعيدة",
    },
}


def worldwide(size, *, competing=False, binary=False, **keys):
    """A round whose sites, features and levels have long, Japanese and Arabic names."""
    frames = simulated(dict.fromkeys(WORLD["sites"], size), binary=binary)
    for name, (X, y) in frames.items():
        if competing:
            y = fedsurv.outcome(y["time"], y["event"] * (1 + (np.arange(size) % 4 == 0)))
        frames[name] = X.assign(stage=X.stage.map(WORLD["stages"])), y
    features = {
        name: feature.model_copy(update=dict(zip(("label", "unit"), WORLD["labels"][name], strict=True)))
        for name, feature in infer_features({name: X for name, (X, _) in frames.items()}).items()
    }
    return run(frames, features=features, name="多施設共同研究 of adjuvant chemotherapy", **keys)
