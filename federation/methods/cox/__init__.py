"""Cox, Fine-Gray and logistic regression, stratified by site, from exact sums."""
