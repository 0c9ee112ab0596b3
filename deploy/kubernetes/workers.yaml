# The workers of one run in shards. `run-shards` creates it, and docs/scale-out.md explains.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: freshet-workers-
spec:
  completionMode: Indexed
  # Keep both equal to `--every` below.
  completions: 8
  parallelism: 8
  backoffLimitPerIndex: 3
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: freshet:0.1.0
          args: [shards, work, $(JOB), $(JOB_COMPLETION_INDEX), --every, "8", --threads, "2"]
          resources:
            requests: { cpu: "2", memory: 512Mi, ephemeral-storage: 2Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: jobs, mountPath: /freshet/jobs, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/freshet, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: jobs
          configMap:
            name: freshet-jobs
        - name: secrets
          secret:
            secretName: freshet
        - name: tmp
          emptyDir: {}
