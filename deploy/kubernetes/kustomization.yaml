# Postgres, NATS and the bucket are yours to provide. docs/deploying.md lists the Secrets that these files expect.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: evalfarm
resources: [coordinator.yaml, worker.yaml, scaling.yaml, nightly.yaml]
images:
  - name: evalfarm
    newName: registry.example/evalfarm
    newTag: 0.1.0
configMapGenerator:
  # Limits and prices: docs/quota.md.
  - name: evalfarm-settings
    literals: ["settings.yaml={limits: [], prices: {}}"]
  # What eval files may do on a worker: docs/security.md.
  - name: evalfarm-trust
    literals: ["trust.yaml={commands: [], secrets: {}}"]
