# Writes answers.json: propensity-weighted curves and Cox models on the pooled rows. Run it in this folder.
library(survival)

weighted <- function(data, treatment, confounders, times, on_treated = FALSE) {
  data$treated <- treatment
  chance <- fitted(glm(update(confounders, treated ~ .), binomial, data))
  data$w <- ifelse(data$treated, 1 / chance, 1 / (1 - chance)) * (if (on_treated) chance else 1)
  data$id <- seq_len(nrow(data))
  fit <- survfit(Surv(time, ending) ~ treated, data, weights = w, id = id, robust = TRUE)
  at <- summary(fit, times = times)
  if (is.factor(data$ending)) {
    return(list(times = times, curves = at$pstate[, 2], se = at$std.err[, 2]))
  }
  end <- max(times)
  cox <- coxph(Surv(pmin(time, end), ending & time <= end) ~ treated, data, weights = w, robust = TRUE)
  # The ratio that a Cox model would find in two equal arms with these curves, and no censoring.
  daily <- matrix(summary(fit, times = 0:end)$surv, ncol = 2)
  at_risk <- daily[-nrow(daily), ]
  events <- -diff(daily)
  score <- function(b) sum(events[, 2] - rowSums(events) * at_risk[, 2] * exp(b) / (at_risk %*% c(1, exp(b))))
  list(
    times = times, curves = at$surv, se = at$std.err, rmst = unname(summary(fit, rmean = end)$table[, "rmean"]),
    log_hazard_ratio = uniroot(score, c(-3, 3), tol = 1e-8)$root, log_hazard_ratio_se = sqrt(vcov(cox)[1])
  )
}

breast <- transform(gbsg, time = rfstime, ending = status == 1, site = factor((seq_along(age) - 1) %% 12))
registry <- transform(rotterdam, time = dtime, ending = death == 1)
registry <- subset(registry, nodes > 0)
mgus <- transform(mgus2, time = ifelse(pstat == 1, ptime, futime), ending = factor(ifelse(pstat == 1, 1, 2 * death)))

# Each list of curves holds the control arm's times, then the treated arm's.
jsonlite::write_json(
  list(
    gbsg = weighted(breast, breast$hormon == 1, ~ age + meno + size + grade + nodes, c(730, 1825)),
    gbsg_by_site = weighted(breast, breast$hormon == 1, ~ age + meno + size + grade + nodes + site, c(730, 1825)),
    rotterdam = weighted(registry, registry$hormon == 1, ~ age + meno + size + nodes, c(1095, 1825), TRUE),
    mgus2 = weighted(mgus, mgus$sex == "M", ~age, c(60, 180))
  ),
  "answers.json", digits = 6, auto_unbox = TRUE, pretty = TRUE
)
