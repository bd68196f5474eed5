"""From a batch of the user's columns to checked steps, with each policy's ratio.

1. `values/roles.py` lists what a column can be for, and `resolution` finds the column for each role.
2. `read_plan` tells the readers which columns to read.
3. `outcomes` joins a separate log of rewards, and `episode_rows` unpacks rows that hold whole episodes.
4. `rows` runs the checks over a `row_batch`, and gives `steps`.

A new role needs an entry in that list, a line in `resolution` to look for it, and a check in `rows` to add its column.
"""
