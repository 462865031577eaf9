apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels: {app: evalfarm-worker}
  template:
    metadata:
      labels: {app: evalfarm-worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true}
      # Longer than an agent's timeout, so that a worker which is scaled away finishes its jobs.
      terminationGracePeriodSeconds: 660
      containers:
        - name: worker
          image: evalfarm
          args: [worker, --trust-file, /etc/evalfarm/trust.yaml, --metrics-listen, "0.0.0.0:9090"]
          envFrom:
            - secretRef: {name: evalfarm-farm}
            - secretRef: {name: evalfarm-worker}
          ports: [{name: metrics, containerPort: 9090}]
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          volumeMounts: [{name: trust, mountPath: /etc/evalfarm}]
      volumes:
        - name: trust
          configMap: {name: evalfarm-trust}
