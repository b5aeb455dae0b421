#!/bin/bash
# Sets "cache" to a directory for large programs that the tests need.  It is not in the
# checkout, which the account that runs the test servers may be unable to read.

cache=/var/tmp/outbox_saga-$EUID
umask 022
mkdir -p "$cache"
if [[ ! -O $cache || -L $cache ]]; then
	echo "$0: $cache belongs to somebody else" >&2
	exit 1
fi
