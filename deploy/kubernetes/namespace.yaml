apiVersion: v1
kind: Namespace
metadata:
  name: skillkey
  labels:
    pod-security.kubernetes.io/enforce: restricted
