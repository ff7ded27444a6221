"""The federated random survival forest.

Shapes (`shapes`). A shape is a complete tree that names a feature at each split, with a quantile level or a
random set of categories. Choosing a feature tells something about the patients who favoured it, so a node
compares only as many features, by the log-rank score, as its events can hide. It publishes a random cut
unless it has many events. A site keeps its shapes between rounds until its events pass a power of two.

Leaves (`splits`, `descent`). The study's noisy histograms turn the quantile levels into cuts that all sites
share. Each split is then a term of a Cox model, stratified by site, with a ratio for each cause. Three noisy
sums of the gradient fit the terms, features that stand out are shrunk less (`emphasis`), and a fourth sum
fits one calibration slope. A node that expects under twice `min_samples_leaf` patients in the whole study is
ignored.

A site's model (`pooled_leaves`, `calibration`). In private, the site also fits the same shapes to its own
patients without noise, and mixes that in as far as they bear it out.

Evaluation (`validation`). To hold out a fold, a site subtracts it from the totals and refits, in private. A
patient is scored only by shapes that did not draw them. Subtracting the whole site gives the `external`
model.

Local leaves (`local_leaves`). A leaf holds at least `min_cell` patients, and its value is log((O + 1) / (E +
1)), for O events where the site's hazard expects E. A site weighs the others' forests by their events, up to
a limit, and then adjusts the weights on its own patients. `SurvivalForest` grows the same trees.

A site releases its shapes, one rounded figure for how correlated its features are, its masked shares of the
sums, its counts of trees kept and its accuracy.
"""
