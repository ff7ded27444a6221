"""Causal survival curves for a target site, which borrows from sources that agree (Liu et al., 2026).

One site (`local`, `influence`). A target or source cross-fits its own models in five folds. For events and
censoring it mixes Kaplan-Meier, two Cox models and a survival forest by held-out likelihood, and for
treatment three logistic regressions. It averages the efficient influence function, which is consistent if the
event model is right, or if the treatment and censoring models are. With no confounders this is Kaplan-Meier,
or Aalen-Johansen.

Borrowing (`borrowing`, `agreement`). Unlike in the paper, the target shares no outcome model. Each source
tilts its patients to the target's means and uses its own models. The coordinator's weights minimise the
variance plus a penalty on each source's discrepancy, and move only the point estimate. For comparison, the
results also hold each source's estimate for the target's patients (`source:NAME`), and two inverse-variance
means that assume all sites agree: of the sites' own curves (`ivw`), and of those estimates
(`density_ratio_ivw`).

Intervals (`intervals`) follow Kabaila and Giri (2009). `se` is an interval's width over 3.92. The p-value is
under 0.05 exactly when the interval excludes no effect, and is approximate at other levels. A source that is
over four standard errors off has no part in the intervals. A target's subgroups rest on its own patients
alone.

All sites, and external controls (`pooling`, `balancing`). The coordinator fits weights under which each arm
has the target's means, and with enough patients nearly its spreads. For "*" they also balance the sites
themselves. One noisy sum gives a rough Cox model, which makes the estimate doubly robust and stands in where
a site's follow-up ends early. With too many confounders for that, each site fits its own models.

Overlap counts as lacking if a third of the patients had almost no chance of an arm, if the weights leave a
mean 0.1 standard deviations off, or if a weighted arm counts as under ten patients.

No model leaves a site. It states its arms' sizes and a few diagnostics. For each arm and knot (`curves`), it
adds to sums of the events, and of the patients' risks and their squares. A knot takes 20 events for each arm,
an arm needs five between knots, and requested times come first. It also adds to the confounders' means and,
with enough patients, to their spreads and balance (`confounders`). A pooled estimate adds their covariance.
"""
