"""Fault schedules for `Train`, whose job moves between several services under one clock.

`targets` are the services, `starts` play the launcher, and `fleet` keeps them in step. The rest is
as in the folder above.
"""
