# Writes answers.json, from the pooled rows: Rscript tests/cox/answers.R > tests/cox/answers.json
# tests/cox/cohorts.py divides the same patients into the same sites.
library(survival)
library(jsonlite)

tight <- coxph.control(eps = 1e-12, toler.chol = 1e-14, iter.max = 50)
estimates <- function(fit, keep = TRUE) {
  list(coef = I(unname(coef(fit)[keep])), se = I(unname(sqrt(diag(vcov(fit)))[keep])))
}
cox <- function(formula, data, ...) {
  do.call(coxph, list(update(formula, . ~ . + strata(site)), data, control = tight, ...))
}

# Harrell's restricted cubic spline, without its linear column.
bends <- function(x, knots) {
  k <- length(knots)
  cube <- function(knot) pmax(x - knot, 0)^3
  sapply(knots[1:(k - 2)], function(knot) {
    tails <- cube(knots[k - 1]) * (knots[k] - knot) - cube(knots[k]) * (knots[k - 1] - knot)
    (cube(knot) - tails / (knots[k] - knots[k - 1])) / (knots[k] - knots[1])^2
  })
}

breast <- transform(rotterdam, site = pid %% 4, years = ceiling(dtime / 365))
breast$exit <- breast$age + breast$years
breast$bend <- bends(breast$age, c(35, 50, 60, 75))
plain <- Surv(dtime, death) ~ hormon + age + size + nodes
tied <- update(plain, Surv(years, death) ~ .)
entry <- Surv(age, exit, death) ~ hormon + size + nodes
trend <- function(fit) unname(cox.zph(fit, transform = "log")$table[, "chisq"])
logistic <- glm(death ~ hormon + age + size + nodes + factor(site), binomial, breast, epsilon = 1e-14)
logistic <- update(logistic, start = coef(logistic))
bread <- vcov(logistic)
sandwich <- bread %*% crossprod(model.matrix(logistic) * residuals(logistic, "response")) %*% bread

blood <- subset(mgus2, !is.na(hgb) & !is.na(mspike))
blood <- transform(blood, site = id %% 3, time = ifelse(pstat == 1, ptime, futime))
blood$cause <- factor(ifelse(blood$pstat == 1, 1, 2 * blood$death), 0:2)
blood$entry <- pmin(blood$id %% 25, blood$time - 1)
fine_gray <- function(outcome) {
  rows <- finegray(update(outcome, . ~ . + sex + age + mspike + hgb + site + id + strata(site)), blood, id = id)
  formula <- Surv(fgstart, fgstop, fgstatus) ~ sex + age + mspike + hgb + strata(site)
  estimates(coxph(formula, rows, weights = fgwt, cluster = id, control = tight))
}

answers <- list(
  plain = estimates(cox(plain, breast)),
  tied = estimates(cox(tied, breast)),
  tied_robust = estimates(cox(tied, breast, robust = TRUE)),
  entry = estimates(cox(entry, breast)),
  entry_robust = estimates(cox(entry, breast, cluster = breast$pid)),
  strata = estimates(cox(update(tied, . ~ . + strata(meno, grade)), breast, robust = TRUE)),
  reference = estimates(cox(Surv(dtime, death) ~ relevel(size, ">50") + I(age / 10), breast)),
  interaction = estimates(cox(Surv(dtime, death) ~ hormon + age + size + hormon:size + hormon:age, breast)),
  spline = estimates(cox(Surv(dtime, death) ~ hormon + age + bend, breast)),
  size_alone = estimates(cox(Surv(dtime, death) ~ size, breast)),
  size_wald = unname(cox(Surv(dtime, death) ~ size, breast)$wald.test),
  nodes_alone_robust = estimates(cox(Surv(years, death) ~ nodes, breast, robust = TRUE)),
  older = estimates(cox(plain, subset(breast, age >= 60))),
  younger = estimates(cox(plain, subset(breast, age < 60))),
  plain_trend = trend(cox(plain, breast)),
  tied_trend = trend(cox(tied, breast)),
  entry_trend = trend(cox(entry, breast)),
  logistic = estimates(logistic, 2:6),
  logistic_robust = list(coef = unname(coef(logistic)[2:6]), se = unname(sqrt(diag(sandwich))[2:6])),
  progression = estimates(cox(Surv(time, cause == 1) ~ sex + age + mspike + hgb, blood)),
  death = estimates(cox(Surv(time, cause == 2) ~ sex + age + mspike + hgb, blood)),
  fine_gray = fine_gray(Surv(time, cause) ~ 1),
  fine_gray_entry = fine_gray(Surv(entry, time, cause) ~ 1)
)
cat(toJSON(answers, digits = I(12), auto_unbox = TRUE, pretty = TRUE), "\n", sep = "")
