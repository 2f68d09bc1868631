{{- $name := printf "%s-controller" .Release.Name -}}
{{- $pod := include "arc.computer" . | fromYaml | toJson -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
data:
  pod.json: {{ quote $pod }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  # Two at once do no harm: a computer's pod has one name, and its head one holder.
  replicas: 1
  selector:
    matchLabels: {{- include "arc.labels" (list .Release.Name "controller") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "arc.labels" (list .Release.Name "controller") | nindent 8 }}
      annotations:
        arc.invalid/pod: {{ sha256sum $pod }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "arc.pod" . | nindent 6 }}
        - name: template
          configMap: {name: {{ $name }}}
      containers:
        - {{- include "arc.container" . | nindent 10 }}
            - {name: template, mountPath: /etc/arc/template, readOnly: true}
          {{- include "arc.restricted" . | nindent 10 }}
          command: [arc-controller]
          args:
            {{- include "arc.store" . | nindent 12 }}
            - --pod-template=/etc/arc/template/pod.json
          resources: {{ toJson .Values.controller.resources }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
rules:
  - {apiGroups: [arc.invalid], resources: [computers], verbs: [get, list, watch]}
  - {apiGroups: [arc.invalid], resources: [computers/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
