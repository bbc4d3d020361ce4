"""Learning one's own classes from a few labelled clips of each, scoring that honestly, and knowing when none fits."""
