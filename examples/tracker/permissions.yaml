risk_tier: L1
shell: true
binaries: [vault]
credentials:
  ttl: 10m
  uses: 500
  vault:
    - {path: secret/data/skills/tracker/api, capabilities: [read]}
