{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Values.serviceAccount.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "devpod.labels" . | nindent 4 }}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: devpod-spawner
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "devpod.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Each user's SSH host key, public keys, secret variables, registry logins and addresses for notices.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [events, limitranges, resourcequotas]
    verbs: [list, watch]
  # Without this, or without the snapshot CRDs, snapshots are copies.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, delete]
  # One for each job or dev pod of several nodes, so that its ranks reach one another, and two between
  # a GPU kernel or shell and its dev pod. They go with that work.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: devpod-spawner
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "devpod.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: devpod-spawner
subjects: {{- include "devpod.subjects" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "devpod.clusterName" . | quote }}
  labels: {{- include "devpod.labels" . | nindent 4 }}
rules:
  # Pods of any namespace can hold GPUs, and a disk's volume and class tell which nodes can mount it.
  - apiGroups: [""]
    resources: [nodes, pods, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [list, watch]
  # For the doctor, which names GPUs that are offered only through DRA.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "devpod.clusterName" . | quote }}
  labels: {{- include "devpod.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "devpod.clusterName" . | quote }}
subjects: {{- include "devpod.subjects" . | nindent 2 }}
