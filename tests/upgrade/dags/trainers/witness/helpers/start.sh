#!/bin/sh
exec python witness.py "$@"
