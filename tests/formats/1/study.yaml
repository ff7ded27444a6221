# The public description of the study: every site holds the same copy.
# After editing, run `fedsurv check study.yaml`.
format: 1
name: '1'
sites: [north, south]
outcome: survival
time_unit: days  # of every site's follow-up, unless its file says otherwise
horizons: [180, 730, 1095]  # the times at which accuracy is judged

# A value outside a range, or a level that is not listed, is refused. Ranges also place the public
# cut points of trees and rules, so keep them near what is plausible.
features:
  age: {type: number, range: [20, 110], integer: true}
  marker: {type: number, range: [0, 48], log_scale: true}
  stage: {type: category, levels: [I, II, III]}
  drug: {type: category, levels: ['no', 'yes']}
leave_out: []  # features to drop without editing any site's file

analyses:
  forest: {n_estimators: 10}
  rules: {max_rules: 6}
  causal:
    treatment: drug
    target: north
    confounders: [age, marker, stage]
    treated: 'yes'
    # Keep among the confounders only what was known before treatment.

# quorum: 1              # go on when this many sites answer; by default a round needs every site
# deadline: 21600        # seconds that the sites have for their work
# schedule: "0 3 * * 1"  # a round every Monday at 03:00 UTC, while `fedsurv up` runs
