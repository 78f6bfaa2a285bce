# Prometheus alerts for skillkey, scraped as the job `skillkey`. See docs/operations.md.
groups:
  - name: skillkey
    rules:
      - alert: SkillkeyRevocationNotCut
        expr: max(skillkey_revocation_uncut_seconds) > 15
        labels: {severity: critical}
        annotations:
          summary: A revoked skill's tokens still work. `skillkey revocations` names the obstacle.

      - alert: SkillkeyDown
        expr: absent(up{job="skillkey"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No broker answers. Nothing is issued, and runs stop after their grace period.

      - alert: SkillkeyFindings
        expr: max(skillkey_open_findings) > 0
        labels: {severity: critical}
        annotations:
          summary: Vault and the ledger disagree. See `skillkey findings`.

      - alert: SkillkeyErrors
        expr: >-
          sum(rate(skillkey_requests_total{status=~"5..", route=~"/v1/.*"}[5m]))
          / sum(rate(skillkey_requests_total{route=~"/v1/.*"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of calls fail. The `code` label says which dependency is at fault.

      - alert: SkillkeyRevocationIncomplete
        expr: max(skillkey_revocation_incomplete_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: A revocation's tokens or leases are not all confirmed gone after ten minutes.

      - alert: SkillkeyTaskFailing
        expr: skillkey_task_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.task }} is failing on {{ $labels.instance }}. Its log says why."

      - alert: SkillkeyAuditLogBehind
        expr: max(skillkey_audit_lag_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: Vault's audit log has stopped arriving, so uses are not being recorded.

      - alert: SkillkeyNoAuditLog
        expr: max(skillkey_ledger_entries) unless max(skillkey_audit_lag_seconds)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No audit log of Vault's reaches the broker, so uses are not being recorded.

      - alert: SkillkeySkillNearItsCap
        expr: max(skillkey_fullest_skill_ratio) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A skill is close to its cap on live credentials. See `skillkey skills`.

      - alert: SkillkeyCallersTurnedAway
        expr: sum by (code) (rate(skillkey_requests_total{status=~"401|429"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Callers keep getting {{ $labels.code }}. The log has their addresses."

      - alert: SkillkeyLogLinesDropped
        expr: increase(skillkey_log_lines_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The log collector of {{ $labels.instance }} is not keeping up.
