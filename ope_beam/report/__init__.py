"""What people read: terminal text, the HTML page and its charts, made from a run's tables and its record.

The tables are Arrow tables by name, such as "estimates". The record is the content of `run.json`.
"""
