# Two replicas of the broker. docs/deploy.md says which Secrets to make first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: skillkey
resources: [namespace.yaml, broker.yaml]
configMapGenerator:
  - name: skillkey
    files: [skillkey.toml]
images:
  - name: skillkey
    newName: registry.example/skillkey
    newTag: 0.1.0
