apiVersion: v1
kind: ServiceAccount
metadata:
  name: skillkey
---
apiVersion: v1
kind: Service
metadata:
  name: skillkey
spec:
  selector: {app.kubernetes.io/name: skillkey}
  ports: [{name: https, port: 443, targetPort: https}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: skillkey
spec:
  minAvailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: skillkey}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: skillkey
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: skillkey}
  template:
    metadata:
      labels: {app.kubernetes.io/name: skillkey}
    spec:
      serviceAccountName: skillkey
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: skillkey}
      containers:
        - name: broker
          image: skillkey
          args: [serve, --config=/etc/skillkey/skillkey.toml]
          ports: [{name: https, containerPort: 8710}]
          env:
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: skillkey-database, key: password}
          # Not /readyz: while Vault is down, the broker must stay in the Service to take
          # revocations and stop runs.
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            failureThreshold: 6
          lifecycle:
            # Until the Service has stopped sending it new connections.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: config, mountPath: /etc/skillkey, readOnly: true}]
      volumes:
        - name: config
          projected:
            defaultMode: 288 # 0440: the broker refuses keys that others may read
            sources:
              - configMap: {name: skillkey}
              - configMap:
                  name: skillkey-ca
                  items: [{key: ca.crt, path: ca/ca.crt}]
              - secret:
                  name: skillkey-ledger
                  items: [{key: ledger.key, path: ledger/ledger.key}]
              - secret:
                  name: skillkey-tls
                  items: [{key: tls.crt, path: tls/tls.crt}, {key: tls.key, path: tls/tls.key}]
