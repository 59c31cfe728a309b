#!/bin/sh
exec /usr/bin/healthcert package after-install
