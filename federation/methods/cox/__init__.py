"""Cox, Fine-Gray and logistic regression, stratified by site, from exact sums.

The sums are the numbers of patients, and the likelihood, score and information at each of Newton's steps. A
small study first comes near the estimate without the information matrix, which tells the most. The
adjusted, unadjusted and competing fits share their round trips. A subgroup or a model of the competing events
that fails is reported, and stops nothing else. A patient whose subgroup is unknown is on neither side of it,
unless there are under `min_cell` such patients, who then count as outside. A missing value of a stratum is a
stratum of its own.

At a site that lacks a feature, the other terms of its model take over what they can of that feature's effect.
To judge the model, a site takes each fold of its patients out of the totals in private and refits.
"""
