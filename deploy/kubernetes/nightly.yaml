apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly-sweep
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      template:
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: {runAsNonRoot: true}
          restartPolicy: Never
          containers:
            - name: submit
              image: evalfarm
              # Detached, so that an evicted pod cancels nothing. The key makes a repeated pod submit nothing twice.
              args: [run, -c, /evals, --detach, --tag, nightly, --priority, low, --deadline, 6h, --idempotency-key, $(JOB)]
              env:
                - {name: EVALFARM_URL, value: "http://coordinator:8787"}
                - name: JOB
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
              envFrom:
                - secretRef: {name: evalfarm-nightly}
              volumeMounts: [{name: evals, mountPath: /evals}]
          volumes:
            - name: evals
              configMap: {name: evalfarm-evals}
