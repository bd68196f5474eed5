"""Policies given as tables, rules or code: their probabilities over all actions, and their identity.

sources.py         loads what --policy names, as one of the kinds below
policy.py          what every kind offers; distributions.py is the form of its answer
listed.py          the other form of answer: a list for each row, beside those of candidates.py
table.py, rules.py, scores.py, code.py    the kinds; and for continuous actions, kernel.py and densities.py
calling.py         runs a user's code, and output.py checks what it returns
categories.py      the table of --action-categories
classes.py         sorts the logger's actions for the audit
fingerprints.py    tells a changed policy from an earlier run's, so that the two are not merged
"""
