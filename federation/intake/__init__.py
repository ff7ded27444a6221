"""Reading, mapping and drafting a site's table.

What a file leaves in doubt stops the study until the site file answers it. That goes for a flag in which 1
may mean censored (`event_codes`), a flag that is either the event or empty (`censored_codes: [""]`), several
rows for a patient (`id`, `merge_rows`, or `keep` if there is a row for each endpoint), follow-up that is
missing mostly for one outcome (`last_contact`, `closing_date`), an unused column that looks like the time of
entry (`entry`), and a number or date that may stand for unknown (`missing`, `real`). A message may reach the
coordinator, so the cells at fault are kept apart from it.

Text may be divided by commas, semicolons, tabs, bars or spaces, and with semicolons 1,234 has a decimal
comma. Case, spaces, dots and underscores in a column's name do not matter. Durations are read in days, and a
two-digit year is at latest next year. Without `closing_date`, `start` and `end` may be serial numbers of
days. A labelled value answers to its label and its code, and a column that is mostly labelled is a category.
Patients who enter at their last time are excluded.

In Python, an array's columns are x0, x1 and so on, and a categorical dtype allows levels that the training
rows lack. Text or repeated identifiers are refused, and a numeric one is left out with a warning. Indexes of
`X` and `y` that differ are refused if they hold other labels, or if one is only 0, 1, 2 and so on.
"""
