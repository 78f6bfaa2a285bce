# One skill in a pod. The init container trades the pod's identity for the skill's Vault token and
# leaves it in memory. The skill's container gets that token, and nothing that could ask for another.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tracker
  namespace: agents
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tracker
  namespace: agents
spec:
  template:
    spec:
      serviceAccountName: tracker
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A token is never renewed, and only a new pod runs the init container again.
      restartPolicy: Never
      activeDeadlineSeconds: 1800
      securityContext:
        runAsNonRoot: true
        # One user for both containers, since the token's file is private.
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: token
          image: registry.example/skillkey:0.1.0
          args:
            - issue
            - tracker
            - $(MANIFEST_HASH)
            - --instance=$(POD_NAME)
            - --idempotency-key=$(POD_UID)
            - --token-file=/run/skill/token
          env:
            - name: MANIFEST_HASH
              valueFrom:
                configMapKeyRef: {name: tracker, key: manifest-hash}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - {name: SKILLKEY_ADDR, value: "https://skillkey.skillkey.svc"}
            - {name: SKILLKEY_TOKEN_FILE, value: /run/identity/token}
            - {name: SKILLKEY_CACERT, value: /run/ca/ca.crt}
          securityContext: &locked-down
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: identity, mountPath: /run/identity, readOnly: true}
            - {name: ca, mountPath: /run/ca, readOnly: true}
            - {name: token, mountPath: /run/skill}
      containers:
        - name: skill
          image: registry.example/tracker:1.0.0
          command: [sh, -c, 'VAULT_TOKEN=$(cat /run/skill/token) exec python3 /skill/scripts/tickets.py']
          env:
            - {name: VAULT_ADDR, value: "https://vault.example:8200"}
            - {name: VAULT_CACERT, value: /run/ca/ca.crt}
          securityContext: *locked-down
          volumeMounts:
            - {name: ca, mountPath: /run/ca, readOnly: true}
            - {name: token, mountPath: /run/skill, readOnly: true}
      volumes:
        - name: token
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: ca
          configMap: {name: skillkey-ca}
        - name: identity
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: skillkey, expirationSeconds: 600}
