"""The servers and processes that `fedsurv up` runs, and how a command finds them."""
