{{- with .Values.certificate }}
{{- if .host }}
# For the hub and each user's subdomain. cert-manager gets it, and renews it.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ .secretName | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "devpod.labels" $ | nindent 4 }}
spec:
  secretName: {{ .secretName | quote }}
  dnsNames:
    - {{ .host | quote }}
    - {{ printf "*.%s" .host | quote }}
  issuerRef:
    kind: {{ .issuerKind }}
    name: {{ required "certificate.host needs certificate.issuer, the name of a cert-manager issuer" .issuer | quote }}
{{- end }}
{{- end }}
