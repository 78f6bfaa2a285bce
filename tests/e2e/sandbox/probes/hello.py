#!/usr/bin/env python3
print("hello from a script")
