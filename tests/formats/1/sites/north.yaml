# How this site's file maps to the study. It stays at the site. Paths start at this folder.
format: 1
name: north
study: ../study.yaml
data: ../north.csv
# reading: {missing: [-99], encoding: cp1252}
# keep: {age: {min: 18}, stage: [I, II]}  # other rows are excluded, and counted

outcome:
  event: dead
  time: days
  time_unit: days

# The study's feature, then this site's column. A feature that is not listed is not collected here.
# A column can also be converted, binned or recoded:
#   size: {column: size_cm, unit: cm}               or multiply: 10
#   size: {column: size_mm, bins: [20, 50]}         into the study's three levels
#   sex: {column: SEX, codes: {1: male, 2: female}, missing: [9]}
columns:
  age: age
  marker: marker
  stage: stage
  drug: drug

policy:
  min_cell: 5  # nothing that leaves the site rests on fewer patients
# confirmed: [time]  # features, or time, whose scale truly differs from the other sites'
