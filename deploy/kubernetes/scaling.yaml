# Needs KEDA, and a Prometheus that scrapes the coordinators' /metrics with a token of the role `read`.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef: {name: worker}
  minReplicaCount: 1
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # Every coordinator reports the whole backlog.
        query: max(evalfarm_backlog_jobs{pool="default"})
        # Open jobs for each worker.
        threshold: "2000"
