# Writes r_answers.json: Rscript r_answers.R. Row i belongs to site (i - 1) mod 4.
library(survival)

dealt <- function(data) transform(data, site = (seq_len(nrow(data)) - 1) %% 4)
chi_square <- function(formula, data) survdiff(formula, data)$chisq
read <- function(fit, times) summary(fit, times = times)[c("time", "surv", "lower", "upper", "n.risk")]

veteran <- dealt(veteran)
gbsg <- dealt(gbsg)
mgus2 <- dealt(transform(
  mgus2,
  time = ifelse(pstat == 1, ptime, futime),
  cause = factor(ifelse(pstat == 1, 1, 2 * death), 0:2)
))

whole <- survfit(Surv(rfstime, status) ~ 1, gbsg, conf.type = "log-log")
incidence <- survfit(Surv(time, cause) ~ 1, mgus2)
at <- summary(incidence, times = c(12, 60, 120, 240))
by_sex <- summary(survfit(Surv(time, cause) ~ sex, mgus2), times = at$time)
by_age <- survfit(Surv(age, age + futime / 12, death) ~ 1, subset(mgus2, age >= 60), conf.type = "log-log")

jsonlite::write_json(list(
  log_rank = list(
    veteran = chi_square(Surv(time, status) ~ celltype + strata(site), veteran),
    gbsg = chi_square(Surv(rfstime, status) ~ hormon + strata(site), gbsg),
    gbsg_without_site_0 = chi_square(Surv(rfstime, status) ~ hormon + strata(site), subset(gbsg, site > 0)),
    gbsg_from_55 = chi_square(Surv(rfstime, status) ~ hormon + strata(site), subset(gbsg, age >= 55)),
    mgus2 = chi_square(Surv(time, cause == 1) ~ sex + strata(site), mgus2),
    mgus2_by_age = coxph(Surv(12 * age, 12 * age + futime, death) ~ sex + strata(site), mgus2, ties = "exact")$score
  ),
  gbsg = c(read(whole, c(365, 1095, 1825)), as.list(summary(whole, rmean = 1825)$table)),
  mgus2 = list(
    time = at$time, incidence = at$pstate[, 2], se = at$std.err[, 2], by_sex = by_sex$pstate[, 2],
    lost = summary(incidence, rmean = 240)$table[2, "rmean"],
    lost_se = summary(incidence, rmean = 240)$table[2, "se(rmean)"]
  ),
  mgus2_by_age = read(by_age, c(70, 80, 90))
), "r_answers.json", digits = 10, auto_unbox = TRUE, pretty = TRUE)
