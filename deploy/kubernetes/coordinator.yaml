apiVersion: apps/v1
kind: Deployment
metadata:
  name: coordinator
spec:
  replicas: 2
  selector:
    matchLabels: {app: evalfarm-coordinator}
  template:
    metadata:
      labels: {app: evalfarm-coordinator}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: coordinator
          image: evalfarm
          args: [serve, --listen, "0.0.0.0:8787", --settings, /etc/evalfarm/settings.yaml]
          envFrom:
            - secretRef: {name: evalfarm-farm}
            - secretRef: {name: evalfarm-coordinator}
          ports: [{name: api, containerPort: 8787}]
          livenessProbe:
            httpGet: {path: /healthz, port: api}
          startupProbe:
            httpGet: {path: /healthz, port: api}
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: api}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          volumeMounts: [{name: settings, mountPath: /etc/evalfarm}]
      volumes:
        - name: settings
          configMap: {name: evalfarm-settings}
---
apiVersion: v1
kind: Service
metadata:
  name: coordinator
spec:
  selector: {app: evalfarm-coordinator}
  ports: [{name: api, port: 8787, targetPort: api}]
