"""Federated rule ensembles (Wan, Tanioka and Shimokawa), for binary and survival outcomes.

By default no site sends a rule, a Hessian or an exact gradient. The coordinator draws synthetic patients from
the study's noisy histograms and one noisy sum of correlations (`synthetic`). They supply the cut-offs and
stand in for the Hessian.

A first noisy gradient covers every feature, and shortlists the strongest if there are many (`shortlist`). In
a large study a second covers every pair. Later ones measure the combinations of terms about which the fit is
least sure (`directions`). After each, the coordinator searches for rules on the synthetic patients, and takes
the coefficients' posterior mean given every gradient so far and its noise (`posterior`). Terms are then
dropped while the others can make up for them (`selection`).

The loss is stratified by site. Terms are centred, so a term counts as zero wherever one of its features is
not collected. A competing event gets a second, simpler ensemble.

Evaluation needs no further sum (`refits`). A site takes a fold of its patients out of the totals in private,
and chooses the features, rules, cut-offs and shrinkage again. All that remains of the fold is its small part
in deciding where later gradients were measured. Under `fedda`, each fold gets rules and a fit of its own.

Where the features are so many that noise swamps the first gradient, the model that a site keeps is such a
refit too: on the other sites' totals and its own exact rows. The consortium's rests on releases alone.
"""
