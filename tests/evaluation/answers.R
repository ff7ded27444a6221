# Writes answers.json: Rscript answers.R
library(survival)
d <- na.omit(mgus2[1:600, c("age", "hgb", "ptime", "pstat", "futime", "death")])
d$time <- ifelse(d$pstat == 1, d$ptime, d$futime)
d$status <- ifelse(d$pstat == 1, 1, 2 * d$death)
d$risk <- (d$age * 5 - round(d$hgb * 20)) / 100
d$fold <- seq_len(nrow(d)) %% 3
d$entry <- ifelse(seq_len(nrow(d)) %% 2 == 0 & d$time > 24, 24, 0)

horizon <- 120.5
competing <- Surv(d$time, factor(d$status, 0:2))
weight <- rttright(competing ~ 1, times = horizon)
case <- d$status == 1 & d$time <= horizon
pairs <- outer(weight[case], weight[!case])
ranked <- (sign(outer(d$risk[case], d$risk[!case], "-")) + 1) / 2
late <- coxph(Surv(entry, time, status == 1) ~ risk + strata(fold), d)
whole <- coxph(Surv(entry, time, status == 1) ~ risk, d, ties = "breslow")
breslow <- basehaz(whole, centered = FALSE)
# Ties are broken, since crr takes them as Breslow does and fedsurv as Efron does.
untied <- cmprsk::crr(d$time + seq_len(nrow(d)) / 1e4, d$status, cbind(d$risk), gtol = 1e-10)

jsonlite::write_json(list(
  fine_gray_slope = c(untied$coef, sqrt(untied$var)),
  incidence = summary(survfit(competing ~ 1), times = horizon)$pstate[2],
  auc = sum(pairs * ranked) / sum(pairs),
  brier = weighted.mean((case - plogis(d$risk - 3))^2, weight),
  c_late = concordance(Surv(entry, time, status == 1) ~ risk + strata(fold), d, reverse = TRUE)$concordance,
  slope_late = c(coef(late), sqrt(vcov(late))),
  coefficient_late = coef(whole),
  residuals_late = head(residuals(whole), 10),
  breslow_late = max(breslow$hazard[breslow$time <= horizon])
), "answers.json", digits = 10, auto_unbox = TRUE, pretty = TRUE)
