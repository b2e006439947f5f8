"""Profiles: the average prediction as one column varies, worked out from a model alone.

A fit describes its rows as a `Population`. `stand_ins` draws made-up rows from that, and `averaging` predicts them.
"""
