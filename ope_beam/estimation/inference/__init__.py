"""From sums to intervals, verdicts and decisions. Every array has a value per cell, such as a segment.

The way leads through `combinations` (values and errors), `statistics` (by estimator), `widening` (what intervals allow
for), `verdicts` (the rules), `headlines` and `decisions`.
"""
