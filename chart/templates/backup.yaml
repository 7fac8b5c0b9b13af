{{- with .Values.backup }}
{{- if .schedule }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: devpod-backup
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "devpod.labels" $ | nindent 4 }}
spec:
  schedule: {{ .schedule | quote }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 3600
      template:
        metadata:
          labels:
            {{- include "devpod.labels" $ | nindent 12 }}
            # The JupyterHub chart's NetworkPolicy lets this label through to the hub.
            hub.jupyter.org/network-access-hub: "true"
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          imagePullSecrets: {{- toYaml .imagePullSecrets | nindent 12 }}
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
            {{- with .user }}
            runAsUser: {{ . | int64 }}
            fsGroup: {{ . | int64 }}
            # Or each run would open the earlier backups to the group.
            fsGroupChangePolicy: OnRootMismatch
            {{- end }}
          volumes:
            {{- if not .volume }}
            {{- fail "backup.volume must say where the backups go, such as {persistentVolumeClaim: {claimName: NAME}}" }}
            {{- end }}
            - name: backups
              {{- toYaml .volume | nindent 14 }}
          containers:
            - name: backup
              image: {{ required "backup.image must name the hub's image" .image | quote }}
              command: [devpodctl, admin, backup, /backups/, "--keep={{ .keep | int64 }}"]
              env:
                - {name: DEVPOD_URL, value: {{ .hubUrl | quote }}}
                - name: DEVPOD_BACKUP_KEY
                  valueFrom:
                    secretKeyRef: {name: devpod-backup-key, key: key}
              volumeMounts: [{name: backups, mountPath: /backups}]
              resources:
                requests: {cpu: 10m, memory: 128Mi}
                limits: {cpu: "1", memory: 2Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
{{- end }}
{{- end }}
