"""How the sites judged the models, in the words of a paper's methods section."""

from federation.report.results import Results
from federation.report.wording import listed


def validation_methods(results: Results) -> str:
    late = any(profile.delayed_entry for profile in results.profiles.values())
    horizons, present = results.study.horizons, not results.is_format_1
    metrics = "Harrell's C-index" if late else "Harrell's and Uno's C-index"
    if results.is_binary:
        metrics = "the area under the ROC curve (AUC), accuracy, F1 and the Brier score"
    elif horizons:
        times = listed(map(results.duration, horizons), 20)
        metrics += f", and by the censoring-weighted AUC and Brier score at {times}"
    sentences = [
        f"Each site judged cross-validated predictions for its own patients by {metrics}.",
        present
        and "Calibration was measured by its slope"
        + (" and by observed over expected risk." if horizons or results.is_binary else "."),
        present
        and horizons
        and "So that no two horizons differ by a few patients, a site scored at a nearby time, fewer events "
        "away than its smallest cell.",
        results.competing
        and "Risks are cumulative incidences. A patient with a competing event counts as not having had the "
        "event, and the C-index and slope are those of the event's own hazard.",
        late
        and "A patient was compared only with those under observation at the time, and risks run from entry.",
        "Local and federated models were compared on the same patients.",
        "The difference's variance has Nadeau and Bengio's correction for cross-validation."
        if present
        else "The intervals take the fitted models as given.",
        "Intervals are not adjusted for the number of sites. Sites were pooled with DerSimonian and Laird's "
        "random-effects model. Calibration and decision curves were drawn from grouped risks.",
    ]
    return " ".join(sentence for sentence in sentences if isinstance(sentence, str))
