#!/bin/sh
echo "hello from a shell script"
